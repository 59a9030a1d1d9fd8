"""The pytest entry point. It loads wherever spanloop is installed, so it needs only the standard library."""

from __future__ import annotations

from typing import Any

_MARKER = "spanloop_dataset"


def pytest_configure(config: Any) -> None:
    options = "tags=, difficulties=, categories=, holdout=, columns=, encoding=, delimiter="
    config.addinivalue_line("markers", f"{_MARKER}(path, {options}): run the test once for each `case` of a dataset")


def pytest_generate_tests(metafunc: Any) -> None:
    if (marker := metafunc.definition.get_closest_marker(_MARKER)) is None or "case" not in metafunc.fixturenames:
        return
    import pytest

    try:
        cases = _cases(metafunc.definition.path.parent, *marker.args, **marker.kwargs)
    except ModuleNotFoundError as error:
        problem = f"{_MARKER} needs {error.name}: install spanloop with its [evals] extra"
    except ValueError as error:
        problem = str(error)
    else:
        metafunc.parametrize("case", cases, ids=[case.id for case in cases])
        return
    pytest.fail(problem, pytrace=False)


def _cases(folder: Any, path: Any, **options: Any) -> list[Any]:
    from spanloop_evals._cases import filter_cases, read_cases
    from spanloop_evals._experiments import remember_dataset

    reading = {name: options.pop(name) for name in ("columns", "encoding", "delimiter") if name in options}
    remember_dataset(whole := read_cases(folder / path, **reading))
    cases = filter_cases(whole, **options)
    if not cases:  # pytest would skip the test, and the build would pass
        raise ValueError(f"{path} has no cases{' that meet the filters' if options else ''}")
    return cases
