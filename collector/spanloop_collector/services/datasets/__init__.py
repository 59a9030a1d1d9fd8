"""Datasets: the case that a log of changes comes to, its versions, and the ways to change it.

ClickHouse has no transaction and no compare-and-swap, and any number of collectors and workers write at once. So a
dataset is a log that is only appended to, and everything else is worked out from it.

Changes. Each row says what one *author* wants of one case: a rule, a person who added the trace, or a person who
edited the case. `resolving` puts a case together from its rows when it is read, so no process needs to know what
another is doing. A person's edit names the fields that it changes, so two edits of different fields both hold.

Writers and positions. Each process is a *writer* with a random id. It stamps the rows of an insert with its *position*:
the number of rows that it has written to the dataset, these included. A reader can therefore tell whether it sees all
of a writer's rows up to a position, even on a replica that receives inserts out of order.

Frontier. A version records the position that it has reached for each writer. The rows within that *frontier* are the
version. No later insert can fall within it, so the version reads the same for ever.

Digest sum. A version's name is a hash of the sum of its cases' digests. The next version subtracts the old digests of
the cases that changed and adds their new ones, so its cost does not grow with the dataset. Equal content has an equal
name, whatever its history.
"""
