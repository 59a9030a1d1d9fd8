"""What the API and the pages share of HTTP: the caller, paging, and limits on bodies."""
