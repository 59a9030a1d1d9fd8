<!-- The embedded engine's configuration. Given none, it reads any config.xml in the working directory. -->
<clickhouse/>
