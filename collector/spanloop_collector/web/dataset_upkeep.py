"""Keeping a dataset: creating, renaming and archiving it, and adding cases from a file, by hand or from a list."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import Form, Response, UploadFile

from spanloop_collector.services.datasets import naming
from spanloop_collector.services.datasets.editing import CaseCounts, add_matches, parse_cases, put_cases
from spanloop_collector.services.datasets.naming import typed_name
from spanloop_collector.services.datasets.reading import first_page, iter_cases
from spanloop_collector.services.datasets.versions import get_version
from spanloop_collector.services.errors import Invalid
from spanloop_collector.web.context import PageContext, Reading, Writing
from spanloop_collector.web.filtering import Filtered
from spanloop_collector.web.forms import Text, page_router
from spanloop_collector.web.templating import segment
from spanloop_evals._cases import dataset_of, header_names
from spanloop_evals._data import NoHeader, Table, parse_table

router = page_router()

MAX_UPLOAD_BYTES = 32 * 2**20
MOST_TRACES = 1000
LEAVE_OUT = "-"
FIELDS = {
    "input.question": "The question",
    "expected.answer": "The expected answer",
    "expected.tools": "The expected tools",
    "id": "The case's id",
    "tags": "Tags",
    "difficulty": "Difficulty",
    LEAVE_OUT: "Leave it out",
}

Texts = Annotated[list[str] | None, Form()]


@router.post("/new-dataset")
def create(context: Writing, name: Text) -> Response:
    naming.create_new(context.store, context.project, name := typed_name(name), context.editor)
    return context.redirect(f"/datasets/{segment(name)}/add", f"Created the dataset {name}.")


@router.post("/datasets/{name}/rename")
def rename(context: Writing, name: str, to: Text) -> Response:
    naming.rename(context.store, context.project, name, to := typed_name(to), context.editor)
    return context.redirect(
        f"/datasets/{segment(to)}", f"Renamed. Commands that name {name} still get it as it was until now."
    )


@router.post("/datasets/{name}/archive")
def archive(context: Writing, name: str, archived: Annotated[bool, Form()]) -> Response:
    naming.set_archived(context.store, context.project, name, archived, context.editor)
    return context.redirect(
        "/datasets", f"{name} is {'archived. Nothing was deleted' if archived else 'in use again'}."
    )


@router.get("/datasets/{name}/add")
def adding(context: Reading, name: str) -> Response:
    return _adding_page(context, name)


@router.post("/datasets/{name}/add")
def add_by_hand(
    context: Writing, name: str, question: Text, parameter: Text = "", answer: Text = "", tags: Text = ""
) -> Response:
    question, answer = (text.replace("\r\n", "\n").strip() for text in (question, answer))
    if not question:
        raise Invalid("a case needs a question")
    case: dict[str, Any] = {"input": {parameter.strip(): question} if parameter.strip() else question}
    case |= {
        "expected": {"answer": answer} if answer else None,
        "tags": [tag.strip() for tag in tags.split(",") if tag.strip()],
    }
    return _added(context, put_cases(context.store, context.project, name, parse_cases([case])))


@router.post("/datasets/{name}/upload")
def upload(
    context: Writing,
    name: str,
    file: UploadFile,
    column: Texts = None,
    field: Texts = None,
    encoding: Text = "",
    confirmed: Annotated[bool, Form()] = False,
) -> Response:
    """Show where a file's columns would go, or store its cases. The browser sends the file each time."""
    chosen = {title: goes for title, goes in zip(column or (), field or (), strict=False) if goes}
    table = _table(file, list(chosen), encoding)
    columns = list(dict.fromkeys(title for row in table.rows[:1000] for title in row.values))
    mapping = {title: "" if goes == LEAVE_OUT else goes for title, goes in chosen.items() if title in columns}
    try:
        read, problem = dataset_of(table, mapping), None
    except ValueError as error:
        read, problem = None, str(error)
    if read and read.cases and confirmed:
        return _added(context, put_cases(context.store, context.project, name, read.cases))
    preview = {"read": read, "problem": problem, "columns": columns[:100], "rows": table.rows[:3], "chosen": chosen}
    return _adding_page(context, name, preview)


@router.post("/traces/dataset")
def add_listed(
    context: Writing, chosen: Filtered, dataset: Text, limit: Annotated[int, Form(ge=1, le=MOST_TRACES)]
) -> Response:
    return _added(
        context, add_matches(context.store, context.project, typed_name(dataset), chosen.where, limit, context.base_url)
    )


def _table(file: UploadFile, columns: list[str], encoding: str) -> Table:
    if (file.size or 0) > MAX_UPLOAD_BYTES:
        raise Invalid(
            f"a page takes files of up to {MAX_UPLOAD_BYTES >> 20} MiB; use `spanloop dataset import` for this one"
        )
    read = partial(parse_table, file.file.read(), file.filename or "the file", encoding=encoding or None)
    try:
        try:
            return read(header=header_names(dict.fromkeys(columns, "")))
        except NoHeader as unknown:  # the preview then asks where each column goes
            with suppress(NoHeader):
                return read(header=())
            raise unknown
    except ValueError as error:
        raise Invalid(str(error)) from None


def _adding_page(context: PageContext, name: str, preview: dict[str, Any] | None = None) -> Response:
    version = get_version(context.store, context.project, name)
    # A case's input becomes the agent's arguments, so a new one should name its question as the others do.
    inputs = [case.input for case in first_page(iter_cases(context.store, context.project, version, step=1), 1)[0]]
    like: Any = inputs[0] if inputs else {"question": ""}
    texts = [key for key, value in like.items() if isinstance(value, str)] if isinstance(like, dict) else []
    parameter = max(texts, key=lambda key: len(like[key]), default="")
    return context.render("dataset_add.html", version=version, preview=preview, fields=FIELDS, parameter=parameter)


def _added(context: PageContext, counts: CaseCounts) -> Response:
    if counts.added or counts.updated:
        context.record("dataset", counts.version.dataset, counts.summary)
    return context.redirect(f"/datasets/{segment(counts.version.dataset)}", counts.summary)
