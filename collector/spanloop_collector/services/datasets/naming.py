"""Creating, renaming and archiving datasets. Nothing here deletes a case, so a program's old name still reads."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from spanloop_collector.services.datasets.editing import changing, create_dataset
from spanloop_collector.services.datasets.versions import latest_version
from spanloop_collector.services.errors import Conflict, NotFound
from spanloop_collector.store.admin.edits import Edit, Editor, add_edit, list_edits
from spanloop_collector.store.datasets.versions import Version, copy_dataset
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.versions import current_rules


def typed_name(text: str) -> str:
    """Return the name that a person means. Names have no spaces, so that commands need no quotes."""
    return "-".join(text.split())


def create_new(store: Store, project: str, dataset: str, by: Editor) -> None:
    _require_free(store, project, dataset)
    create_dataset(store, project, dataset)
    add_edit(store, project, "dataset", dataset, by, did="Created it.")


def rename(store: Store, project: str, dataset: str, to: str, by: Editor) -> None:
    """Give the cases and their history a new name. The old name is archived, as it is now."""
    version = latest_version(store, project, dataset)
    _require_no_rule(store, project, dataset)
    with changing(store, project, to):
        _require_free(store, project, to)
        copy_dataset(store, project, dataset, to)
    add_edit(store, project, "dataset", to, by, did=f"Renamed it from {dataset}.")
    did = f"Renamed it to {to}."
    add_edit(store, project, "dataset", dataset, by, did=did, archived=version.changes, renamed_to=to)


def set_archived(store: Store, project: str, dataset: str, is_archived: bool, by: Editor) -> None:
    version = latest_version(store, project, dataset)
    if is_archived:
        _require_no_rule(store, project, dataset)
    did = "Archived it." if is_archived else "Brought it back from the archive."
    add_edit(store, project, "dataset", dataset, by, did=did, archived=version.changes if is_archived else None)


def archived(store: Store, project: str, latest: Iterable[Version]) -> dict[str, Edit]:
    """Return the edit that archived each of these that is archived. One that has changed since is in use again."""
    last = {edit.name: edit for edit in list_edits(store, project, "dataset") if "archived" in edit.body}
    known = ((version, last.get(version.dataset)) for version in latest)
    return {version.dataset: edit for version, edit in known if edit and edit.body["archived"] == version.changes}


def _require_free(store: Store, project: str, dataset: str) -> None:
    with suppress(NotFound):
        latest_version(store, project, dataset)
        raise Conflict(f"there is already a dataset called {dataset}, perhaps in the archive; choose another name")


def _require_no_rule(store: Store, project: str, dataset: str) -> None:
    if names := [rule.rule for rule in current_rules(store, project) if rule.dataset == dataset and rule.sample]:
        raise Conflict(f"the rule {names[0]} still adds to this dataset; pause it, or give it another dataset, first")
