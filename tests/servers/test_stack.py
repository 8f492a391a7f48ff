"""docker-compose.yml and collector-config.yaml keep their promises, with no Hermes involved."""

import json
import os
import re
import subprocess
import sys
import urllib.error
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest
import yaml
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, StatusCode, set_span_in_context

from .programs import ALERT_RULES, COLLECTOR_CONFIG, COMPOSE_FILE, PROJECT, Collector, Jaeger


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in list(os.environ):
        if name.startswith(("OTEL_", "COMPOSE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def compose(docker_compose: Path, request: pytest.FixtureRequest) -> dict[str, Any]:
    """The Compose file as Compose itself understands it, with the options that a test may pass."""
    options = getattr(request, "param", [])
    command = [str(docker_compose), "--file", str(COMPOSE_FILE), *options, "config", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    model: dict[str, Any] = json.loads(done.stdout)
    return model


def make_trace(children: int = 1, text: str = "") -> Sequence[ReadableSpan]:
    """A root and its children, each child failed and linked to the root."""
    finished = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource({"service.name": "stack-test"}), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(finished))
    tracer = provider.get_tracer("stack-test")
    root = tracer.start_span("root", attributes={"session.type": "user"})
    for number in range(children):
        child = tracer.start_span(
            "child",
            set_span_in_context(root),
            attributes={"number": number, "cost": 0.25, "cached": True, "text": text},
            links=[Link(root.get_span_context())],
        )
        child.set_status(StatusCode.ERROR)
        child.end()
    # Last, because Jaeger adds a clock-skew warning to a child that lies outside its parent.
    root.end()
    *ended_children, ended_root = finished.get_finished_spans()
    return [ended_root, *ended_children]


def send(collector: Collector, spans: Sequence[ReadableSpan], protocol: str = "http") -> str:
    """Export in one request, and return the trace id."""
    exporter: GrpcExporter | HttpExporter
    if protocol == "grpc":
        exporter = GrpcExporter(collector.grpc_endpoint, timeout=60)
    else:
        exporter = HttpExporter(f"{collector.http_endpoint}/v1/traces", timeout=60)
    try:
        assert exporter.export(spans) is SpanExportResult.SUCCESS
    finally:
        exporter.shutdown()
    return f"{spans[0].context.trace_id:032x}"


def span_ids(spans: Sequence[ReadableSpan]) -> list[str]:
    return sorted(f"{span.context.span_id:016x}" for span in spans)


def stored_ids(jaeger: Jaeger, trace_id: str, count: int) -> list[str]:
    return sorted(span["span_id"] for span in jaeger.wait_for_spans(trace_id, count))


def defaults(config: str) -> dict[str, str]:
    """The values that a config's variables have under Compose, which sets none of them."""
    return dict(re.findall(r"\$\{env:(\w+):-([^}]*)\}", config))


def mounts(service: dict[str, Any], kind: str) -> dict[str, str]:
    return {mount["target"]: mount["source"] for mount in service["volumes"] if mount["type"] == kind}


def test_ports_are_published_on_loopback_only(compose: dict[str, Any]) -> None:
    published = {
        (name, port.get("host_ip"), int(port["published"]), port["target"])
        for name, service in compose["services"].items()
        for port in service.get("ports", [])
    }
    assert published == {
        ("collector", "127.0.0.1", 4317, 4317),
        ("collector", "127.0.0.1", 4318, 4318),
        ("jaeger", "127.0.0.1", 16686, 16686),
    }


@pytest.mark.parametrize("compose", [["--profile", "metrics"]], indirect=True)
def test_the_metrics_profile_adds_prometheus_with_the_rules(compose: dict[str, Any]) -> None:
    prometheus = compose["services"]["prometheus"]
    assert [(port["host_ip"], port["target"]) for port in prometheus["ports"]] == [("127.0.0.1", 9090)]
    assert (
        defaults(COLLECTOR_CONFIG.read_text("utf-8"))["COLLECTOR_PROMETHEUS_URL"] == "http://prometheus:9090"
    )
    (config,) = prometheus["configs"]
    (folder,) = mounts(prometheus, "volume")
    assert {f"--config.file={config['target']}", f"--storage.tsdb.path={folder}"} < set(prometheus["command"])
    (rules,) = yaml.safe_load(compose["configs"][config["source"]]["content"])["rule_files"]
    assert mounts(prometheus, "bind") == {str(Path(config["target"]).with_name(rules)): str(ALERT_RULES)}


def test_images_are_pinned_to_the_versions_tested_here(compose: dict[str, Any]) -> None:
    def required(module: str, pattern: str) -> str:
        (version,) = re.findall(pattern, (PROJECT / ".ci/servers" / module / "go.mod").read_text("utf-8"))
        return str(version)

    collector = required("otelcol", r"collector/otelcol v(\S+)")
    # Jaeger 2.n is released from the Go module's v1.(n + 63).
    jaeger = int(required("jaeger", r"jaegertracing/jaeger v1\.(\d+)\.0")) - 63
    assert {service["image"] for service in compose["services"].values()} == {
        f"otel/opentelemetry-collector-contrib:{collector}",
        f"jaegertracing/jaeger:2.{jaeger}.0",
    }


def test_each_container_reads_the_config_tested_here(compose: dict[str, Any]) -> None:
    collector, jaeger = compose["services"]["collector"], compose["services"]["jaeger"]
    ((target, source),) = mounts(collector, "bind").items()
    assert (Path(source), collector["command"]) == (COLLECTOR_CONFIG, [f"--config={target}"])
    (config,) = jaeger["configs"]
    assert (config["source"], jaeger["command"]) == ("jaeger", [f"--config={config['target']}"])
    # A variable with a single $ would be expanded by Compose, and this text would differ.
    written = yaml.safe_load(COMPOSE_FILE.read_text("utf-8"))["configs"]["jaeger"]["content"]
    assert compose["configs"]["jaeger"]["content"] == written


def test_default_addresses_join_the_containers(compose: dict[str, Any]) -> None:
    """The other tests replace these values, so they would not notice a wrong one."""
    collector = defaults(COLLECTOR_CONFIG.read_text("utf-8"))
    jaeger = defaults(compose["configs"]["jaeger"]["content"])
    assert collector["COLLECTOR_GRPC_ADDRESS"] == "0.0.0.0:4317"
    assert collector["COLLECTOR_HTTP_ADDRESS"] == "0.0.0.0:4318"
    assert collector["COLLECTOR_JAEGER_URL"] == "http://jaeger:4318"
    assert jaeger["JAEGER_OTLP_ADDRESS"] == "0.0.0.0:4318"
    assert jaeger["JAEGER_UI_ADDRESS"] == "0.0.0.0:16686"


@pytest.mark.parametrize("name", ["collector", "jaeger"])
def test_data_is_on_a_volume_given_to_the_images_user(compose: dict[str, Any], name: str) -> None:
    service, owner = compose["services"][name], compose["services"]["volume-owner"]
    ((folder, volume),) = mounts(service, "volume").items()
    configs = COLLECTOR_CONFIG.read_text("utf-8") + compose["configs"]["jaeger"]["content"]
    assert set(re.findall(rf"{name.upper()}_DATA_DIR:-([^}}]*)", configs)) == {folder}
    assert volume in compose["volumes"]
    assert "user" not in service

    command, user, *folders = owner["entrypoint"]
    assert (owner["user"], command, user) == ("0:0", "chown", "10001:10001")
    assert volume in {mounts(owner, "volume")[path] for path in folders}
    assert service["depends_on"]["volume-owner"]["condition"] == "service_completed_successfully"


def test_the_collector_pushes_back_below_its_containers_memory_limit(compose: dict[str, Any]) -> None:
    config = yaml.safe_load(COLLECTOR_CONFIG.read_text("utf-8"))
    assert config["service"]["pipelines"]["traces"]["processors"][0] == "memory_limiter"
    limit = config["processors"]["memory_limiter"]["limit_mib"] * 2**20
    assert limit < int(compose["services"]["collector"]["mem_limit"])


def test_jaeger_syncs_traces_and_keeps_them_for_thirty_days(compose: dict[str, Any]) -> None:
    storage = yaml.safe_load(compose["configs"]["jaeger"]["content"])["extensions"]["jaeger_storage"]
    assert storage["backends"]["traces"]["badger"]["ttl"]["spans"] == f"{30 * 24}h"
    assert storage["backends"]["traces"]["badger"]["consistency"] is True


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_variables_move_every_listener(collector: Collector, jaeger: Jaeger) -> None:
    for server in (collector, jaeger):
        assert server.process is not None
        proc = Path("/proc", str(server.process.pid))
        own = {os.path.basename(os.path.realpath(descriptor)) for descriptor in (proc / "fd").iterdir()}
        tables = [path.read_text() for path in (proc / "net").glob("tcp*")]
        rows = [line.split() for table in tables for line in table.splitlines()[1:]]
        listening = {row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own}
        assert listening == {f"0100007F:{port:04X}" for port in server.ports}


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_spans_reach_jaeger_intact(collector: Collector, jaeger: Jaeger, protocol: str) -> None:
    sent = make_trace(text="naïve ☤")
    root_id, child_id = (f"{span.context.span_id:016x}" for span in sent)
    trace_id = send(collector, sent, protocol)

    stored = {span["name"]: span for span in jaeger.wait_for_spans(trace_id, 2)}
    root, child = stored["root"], stored["child"]
    assert (root["span_id"], root["parent_span_id"], root["status"]) == (root_id, None, "unset")
    assert (child["span_id"], child["parent_span_id"], child["status"]) == (child_id, root_id, "error")
    assert child["links"] == [(trace_id, root_id)]
    assert root["attributes"] == {"session.type": "user"}
    assert child["attributes"] == {"number": 0, "cost": 0.25, "cached": True, "text": "naïve ☤"}
    assert child["resource"] == {"service.name": "stack-test"}
    assert jaeger.search("stack-test", {"error": "true"}) == {trace_id}


def test_a_request_above_grpcs_usual_limit_gets_through(collector: Collector, jaeger: Jaeger) -> None:
    sent = make_trace(children=100, text="x" * 50_000)
    assert stored_ids(jaeger, send(collector, sent, "grpc"), len(sent)) == span_ids(sent)


def test_text_too_long_for_jaegers_index_is_cut_and_stored(collector: Collector, jaeger: Jaeger) -> None:
    text = "a" + "☤" * 25_000  # Three bytes each, and shifted so that the limit falls inside one.
    finished = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource({"service.name": "s", "text": text}), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(finished))
    span = provider.get_tracer("stack-test").start_span("long", attributes={"text": text})
    span.add_event("event", {"text": text})
    span.set_status(StatusCode.ERROR, text)
    span.end()

    (stored,) = jaeger.wait_for_spans(send(collector, finished.get_finished_spans()), 1)
    assert stored["attributes"]["text"] == stored["resource"]["text"] == text[:20_000]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_spans_outlive_the_collector_while_jaeger_is_down(
    collector: Collector, jaeger: Jaeger, ending: str
) -> None:
    jaeger.stop()
    # Enough requests that some are being retried and others still wait when the Collector ends.
    traces = {send(collector, spans): spans for spans in (make_trace(children=3) for _ in range(25))}
    getattr(collector, ending)()
    collector.start()
    jaeger.start()
    for trace_id, sent in traces.items():
        assert stored_ids(jaeger, trace_id, len(sent)) == span_ids(sent)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_traces_outlive_jaeger(collector: Collector, jaeger: Jaeger, ending: str) -> None:
    trace_id = send(collector, make_trace())
    before = jaeger.wait_for_spans(trace_id, 2)
    collector.kill()  # So that nothing can be sent again.
    getattr(jaeger, ending)()
    jaeger.start()
    assert jaeger.spans(trace_id) == before


def test_the_commented_second_back_end_works(collector: Collector, jaeger: Jaeger, tmp_path: Path) -> None:
    text = COLLECTOR_CONFIG.read_text("utf-8")
    (block,) = re.findall(r"^  # otlp_http/second:\n(?:  # .*\n)+", text, re.MULTILINE)
    text = text.replace(block, block.replace("  # ", "  "))
    text = text.replace("[otlp_http/jaeger]", "[otlp_http/jaeger, otlp_http/second]")
    (tmp_path / "config.yaml").write_text(text, "utf-8")

    with Jaeger(tmp_path / "second") as second:
        collector.command[1] = f"--config={tmp_path / 'config.yaml'}"
        collector.env |= {"SECOND_BACKEND_URL": second.http_endpoint, "SECOND_BACKEND_TOKEN": "token"}
        collector.restart()
        sent = make_trace()
        trace_id = send(collector, sent)
        assert stored_ids(jaeger, trace_id, 2) == stored_ids(second, trace_id, 2) == span_ids(sent)

        second.kill()
        exporter = HttpExporter(f"{collector.http_endpoint}/v1/traces", timeout=10)
        for _ in range(1050):  # more than a queue holds by default
            assert exporter.export(sent[:1]) is SpanExportResult.SUCCESS
        assert len(jaeger.wait_for_spans(send(collector, make_trace()), 2)) == 2


def test_the_upload_converter_takes_otlp_json_and_refuses_a_cut_file(jaeger: Jaeger) -> None:
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "root", "startTimeUnixNano": "1"}
    file = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()
    (trace,) = jaeger.transform(file)
    assert (trace["traceID"], [span["spanID"] for span in trace["spans"]]) == ("ab" * 16, ["cd" * 8])
    with pytest.raises(urllib.error.HTTPError, match="400"):
        jaeger.transform(file[:-10])
