"""The tables of format 1. Released definitions never change: a change is a new migration."""
