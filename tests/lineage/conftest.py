import pytest

from tests.lineage.scene import open_scene


@pytest.fixture
def scene(request, tmp_path):
    with open_scene(tmp_path) as scene:
        scene.hermes.cold_start |= bool(request.node.get_closest_marker("cold_start"))
        yield scene
