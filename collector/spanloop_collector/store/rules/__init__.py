"""Online rules: their versions, their due work, their figures and their alerts."""
