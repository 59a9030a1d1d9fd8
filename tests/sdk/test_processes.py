"""What needs a process of its own: exit and fork."""

import os
import subprocess
import sys
import urllib.request

import pytest

from tests.sdk.sink import HANG, refusing_socket, run, wait_until

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_exit_delivers_and_imports_stay_light(sink, tmp_path):
    program = """
        import atexit, sys
        spanloop.init()
        atexit.register(spanloop.step(lambda: None, name="at exit"))
        spanloop.step(lambda: None, name="main")()
        print([name for name in ("chdb", "openai", "anthropic", "pydantic", "spanloop_evals") if name in sys.modules])
    """
    done = run(program, sink.url, tmp_path)
    assert (sink.names(), done.stdout, done.stderr) == (["main", "at exit"], "[]\n", "")


@pytest.mark.parametrize("fault", ["refused", HANG, (503, {"retry-after": 600}, b"")])
def test_exit_does_not_wait_for_a_broken_collector(sink, nowhere, tmp_path, fault):
    sink.reply = fault
    program = """
        spanloop.init(exit_seconds=0.3)
        for _ in range(3):
            spanloop.step(lambda: None)()
    """
    # Were the deadline not kept, these waits would outlast the time that `run` allows.
    done = run(program, nowhere if fault == "refused" else sink.url, tmp_path, OTEL_EXPORTER_OTLP_TIMEOUT="600")
    (warning,) = done.stderr.splitlines()
    assert "dropped 3 spans" in warning


def test_the_spool_survives_a_kill(sink, nowhere, tmp_path):
    program = """
        import glob, os, time
        spanloop.init()
        spanloop.step(lambda: None, name="before the crash")()
        while not glob.glob(os.environ["SPANLOOP_SPOOL"] + "/*.otlp"):
            time.sleep(0.02)
        os._exit(0)
    """
    run(program, nowhere, tmp_path, SPANLOOP_SPOOL=str(tmp_path / "spool"))
    run("spanloop.init()", sink.url, tmp_path, SPANLOOP_SPOOL=str(tmp_path / "spool"))
    assert sink.names() == ["before the crash"]


@needs_fork
def test_fork_sends_each_span_once_with_new_ids(sink, tmp_path):
    program = """
        import os, sys
        spanloop.init(exit_seconds=30)
        spanloop.step(lambda: None, name="queued")()
        if os.fork() == 0:
            spanloop.step(lambda: None, name="child")()
            sys.exit()
        if os.fork() == 0:
            spanloop.step(lambda: None, name="recycled worker", flush=True)()
            os._exit(0)
        os.wait(), os.wait()
        spanloop.step(lambda: None, name="parent")()
    """
    run(program, sink.url, tmp_path)
    assert sorted(sink.names()) == ["child", "parent", "queued", "recycled worker"]
    assert len({span.trace_id for span in sink.spans()}) == 4


@needs_fork
def test_multiprocessing_children_deliver_as_they_exit(sink, tmp_path):
    program = """
        import multiprocessing
        spanloop.init(exit_seconds=30)

        def job(name):
            spanloop.step(lambda: None, name=name)()

        if __name__ == "__main__":
            for method in ("fork", "forkserver", "spawn"):
                child = multiprocessing.get_context(method).Process(target=job, args=(method,))
                child.start()
                child.join()
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.apply(job, ("pool",))
                pool.close()  # leaving the block without this would kill the workers
                pool.join()
    """
    run(program, sink.url, tmp_path)
    assert sink.names() == ["fork", "forkserver", "spawn", "pool"]


@needs_fork
def test_gunicorn_with_preload(sink, tmp_path):
    pytest.importorskip("gunicorn")
    (tmp_path / "app.py").write_text(
        "import spanloop\n"
        "spanloop.init(exit_seconds=20)\n"
        "spanloop.step(lambda: None, name='preload')()\n"
        "def app(environ, start_response):\n"
        "    with spanloop.span('request'):\n"
        "        start_response('200 OK', [])\n"
        "    return [b'ok']\n"
    )
    with refusing_socket() as listener:
        listener.listen()
        options = ["--preload", "--workers=2", "--max-requests=2", f"--bind=fd://{listener.fileno()}", "app:app"]
        environment = {
            **os.environ,
            "SPANLOOP_ENDPOINT": sink.url,
            "HOME": str(tmp_path),
            "XDG_RUNTIME_DIR": str(tmp_path),
        }
        command = [sys.executable, "-m", "gunicorn", *options]
        with subprocess.Popen(command, cwd=tmp_path, env=environment, pass_fds=[listener.fileno()]) as server:
            try:
                for _ in range(6):
                    with urllib.request.urlopen(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60) as reply:
                        assert reply.read() == b"ok"
                wait_until(lambda: len(sink.spans()) >= 7)
            finally:
                server.terminate()
    assert sorted(sink.names()) == ["preload"] + ["request"] * 6
    assert len({span.trace_id for span in sink.spans()}) == 7


@pytest.mark.parametrize(("strict", "printed"), [({}, "raised"), ({"_SPANLOOP_STRICT": ""}, "answer")])
def test_a_fault_in_the_sdk_is_raised_only_in_the_processes_of_these_tests(sink, tmp_path, strict, printed):
    program = """
        spanloop.init(instrument=False)
        spanloop._traced.start = lambda *_: 1 / 0
        try:
            print(spanloop.step(lambda: "answer")())
        except ZeroDivisionError:
            print("raised")
    """
    assert run(program, sink.url, tmp_path, **strict).stdout.strip() == printed
