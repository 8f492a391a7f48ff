"""Running servers, new for each test."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from .programs import Collector, Jaeger, MissingProgram, Prometheus, program


def require(name: str) -> Path:
    """The program's path. Without it a developer's run skips, but CI must not pass by skipping."""
    try:
        return program(name)
    except MissingProgram as error:
        if os.environ.get("CI", "").lower() == "true":
            pytest.fail(str(error), pytrace=False)
        pytest.skip(str(error))


@pytest.fixture
def docker_compose() -> Path:
    return require("docker-compose")


@pytest.fixture
def jaeger(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Jaeger]:
    require("jaeger")
    with Jaeger(tmp_path_factory.mktemp("jaeger")) as server:
        yield server
    print(server.log())  # pytest shows it when the test has failed.


@pytest.fixture
def collector(tmp_path_factory: pytest.TempPathFactory, jaeger: Jaeger) -> Iterator[Collector]:
    require("otelcol")
    with Collector(tmp_path_factory.mktemp("collector"), jaeger) as server:
        yield server
    print(server.log())


@pytest.fixture
def prometheus(tmp_path_factory: pytest.TempPathFactory, collector: Collector) -> Iterator[Prometheus]:
    require("prometheus")
    with Prometheus(tmp_path_factory.mktemp("prometheus"), collector.prometheus_port) as server:
        yield server
    print(server.log())


@pytest.fixture
def promtool() -> Path:
    return require("promtool")
