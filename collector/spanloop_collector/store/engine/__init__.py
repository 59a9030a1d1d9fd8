"""The connection to ClickHouse, embedded or on a server, with the schema and its migrations."""
