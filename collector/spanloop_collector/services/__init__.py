"""The product's rules, which the API, the pages and the online workers share. No HTTP and no SQL."""
