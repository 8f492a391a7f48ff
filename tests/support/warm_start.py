"""Start a Python program from a process that has already imported the libraries that Hermes uses.

Those imports are over half of a short scenario. Hermes and the plugin read the home as they load, so each
program still imports them itself. It also has a process of its own and exits in the usual way.

`command` wraps a command in a small client. The client hands its arguments, variables, folder, umask and
standard streams to a server, which forks the program, and then ends as the program did.
"""

import functools
import json
import os
import signal
import socket
import sys

LIBRARIES = """
    aiohttp asyncio croniter dotenv httpcore httpx jinja2 mcp openai.resources.chat prompt_toolkit psutil
    requests rich.console rich.markdown ruamel.yaml snowballstemmer sqlite3 websockets.asyncio.client yaml
"""
_READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "TZ", "TMPDIR")


def fixed_at_start(env):
    """The variables that a running interpreter cannot take on."""
    return tuple(sorted(item for item in env.items() if item[0].startswith(_READ_AT_START)))


def command(arguments, env):
    """Stands in for `python ARGUMENTS`, where the arguments begin with a script or with `-c CODE`."""
    return sys.executable, "-I", "-S", __file__, "run", _server(fixed_at_start(env)), *arguments


@functools.cache
def _server(variables):
    import atexit  # The client runs this file too, and has no use for these.
    import subprocess
    import tempfile

    folder = tempfile.TemporaryDirectory()
    address = os.path.join(folder.name, "socket")
    server = subprocess.Popen(
        [sys.executable, __file__, "serve", address],
        # OpenAI's SDK would build its models at first use, which fails if two agents get there at once.
        env=dict(variables, HOME=folder.name, DEFER_PYDANTIC_BUILD="false"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    atexit.register(lambda: (server.communicate(), folder.cleanup()))
    output = b"".join(iter(lambda: server.stdout.readline().removesuffix(b"ready\n"), b""))
    assert os.path.exists(address), output.decode()
    return address


def _ask(address, *arguments):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], [0, 1, 2])
        connection.sendall(
            json.dumps([arguments, dict(os.environ), os.getcwd(), os.umask(0)]).encode() + b"\n"
        )
        code = int(connection.recv(16))
    if code < 0:
        if code != -signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)


def _load_libraries():
    import ast
    import gc
    import importlib.util
    from pathlib import Path

    gc.set_threshold(200_000)  # Collecting among Hermes's modules as they load would be a quarter of a run.
    for name in LIBRARIES.split():
        if importlib.util.find_spec(name.partition(".")[0]):
            importlib.import_module(name)

    # To find its tools, Hermes parses all of their source at every start.
    parse = ast.parse
    tools = Path(importlib.util.find_spec("tools").origin).parent
    trees = {text: parse(text) for text in (path.read_text("utf-8") for path in tools.glob("*.py"))}
    ast.parse = lambda source, *more, **options: (
        (isinstance(source, str) and trees.pop(source, None)) or parse(source, *more, **options)
    )
    gc.freeze()


def _serve(address):
    """Returns only in a program's own process, with that program's arguments."""
    import select

    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while True:
            if sys.stdin in select.select([listener, sys.stdin], [], [])[0]:  # The tests have ended.
                os._exit(0)
            connection, _ = listener.accept()
            if not os.fork():
                break
            connection.close()

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with connection, connection.makefile("rb") as request:
        _, streams, _, _ = socket.recv_fds(connection, 1, 3)
        arguments, env, folder, umask = json.loads(request.readline())
        if program := os.fork():
            _supervise(program, connection)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    os.umask(umask)
    return arguments


def _supervise(program, connection):
    import threading

    def kill_with_the_client():
        connection.recv(1)
        os.kill(program, signal.SIGKILL)

    try:
        threading.Thread(target=kill_with_the_client).start()
        connection.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(program, 0)[1]))
    finally:
        os._exit(0)


def _become(arguments):
    main = sys.modules["__main__"] = type(sys)("__main__")
    sys.orig_argv = [sys.executable, *arguments]
    if arguments[0] == "-c":
        name, source = "<string>", arguments.pop(1)
        sys.path.insert(0, "")
    else:
        name = main.__file__ = arguments[0]
        with open(name, "rb") as script:
            source = script.read()
        sys.path.insert(0, os.path.dirname(name))
    sys.argv = arguments
    exec(compile(source, name, "exec"), vars(main))


if __name__ == "__main__":
    if sys.argv[1] == "run":
        _ask(*sys.argv[2:])
    del sys.path[0]  # This folder's modules must not shadow any.
    _load_libraries()
    _become(_serve(sys.argv[2]))
