"""No command writes over a file that weaklink did not write, and each writes over its own."""

import hashlib
import os
import shutil
import zipfile
from types import SimpleNamespace

import onnx
import onnxruntime as ort
import pytest

import weaklink
from quick import brief_analyses
from support import DEMO_MODEL, ROOT, run
from weaklink.records.own_files import RECORD_SUFFIXES, WRITTEN
from weaklink.repair.steering import steps as steering
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.graph.bake import MARK
from weaklink_service.settings import Settings
from weaklink_service.workers.store import Store

pytestmark = pytest.mark.usefixtures("quick_analyses")
MINE = b"My own notes, which mention weaklink and " + MARK.encode()
LAYERS = {"layers": ["relu3", "relu4"]}
OFF = {"off": "relu3[7]", "max_accuracy_loss": 1}

# Each is called with what `given` holds, and with the folder or the file to write.
WRITE_A_FOLDER = {
    "audit": lambda x, out: x.client.audit(DEMO_MODEL, x.few, out, sample=2, **LAYERS),
    "concepts": lambda x, out: x.client.concepts(DEMO_MODEL, x.few, out, **LAYERS),
    "uncertainty": lambda x, out: x.client.uncertainty(DEMO_MODEL, x.few, out, passes=2),
    "explain": lambda x, out: x.client.explain(DEMO_MODEL, x.few[0][:1], out, **LAYERS),
    "contrast": lambda x, out: x.client.contrast(x.pair_audit, "T-shirt", "shirt", out),
    "repair": lambda x, out: x.client.repair(DEMO_MODEL, x.data, out, **OFF),
    "visualize": lambda x, out: x.client.visualize(
        DEMO_MODEL, out, for_classes=[0], steps=1, preprocess="unit"
    ),
    "Audit.report": lambda x, out: x.audit.report(out),
    "Concepts.report": lambda x, out: x.concepts.report(out),
}
WRITE_A_MODEL = {
    "repair": lambda x, path: x.client.repair(x.model, x.data, export=path, **OFF),
    "steer": lambda x, path: x.client.steer(x.audit, *x.pair, data=x.data, export=path),
    "explain": lambda x, path: x.client.export_map(x.model, path),
}
# The ways in which a user's file can come to have a name.
PLACE = {"copy": shutil.copy, "link": os.symlink, "hard link": os.link}


@pytest.fixture(scope="module")
def given(client, ready, pair_audit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    model = folder / "model.onnx"
    onnx.save(onnx.load(DEMO_MODEL), model, save_as_external_data=True, location="weights.bin")
    data = ready[0][:40], ready[1][:40]
    few = ready[0][:8], ready[1][:8]
    with brief_analyses():
        audit = client.audit(model, data, folder / "audit", sample=20, **LAYERS)
    concepts = client.concepts(model, few, **LAYERS)
    pair = audit.dictionary.pairs()[0].names
    return SimpleNamespace(
        client=client,
        model=model,
        data=data,
        few=few,
        pair_audit=pair_audit,
        audit=audit,
        concepts=concepts,
        pair=pair,
    )


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine").write_bytes(MINE)
    return tmp_path / "mine"


def contents(folder):
    files = (x for x in folder.rglob("*") if x.is_file() and x.name != ".lock")
    return {x.relative_to(folder).as_posix(): x.read_bytes() for x in files}


def assert_refused(write, folder, cause):
    before = contents(folder)
    with pytest.raises(weaklink.InputError, match=cause):
        write()
    assert contents(folder) == before


@pytest.mark.parametrize("command", WRITE_A_FOLDER)
def test_a_folders_other_files_are_kept(given, mine, tmp_path, command):
    out = tmp_path / "out"

    def write():
        WRITE_A_FOLDER[command](given, out)

    write()
    written = out.rename(tmp_path / "written")
    names = [x for x in contents(written) if not x.startswith((".", "progress/"))]
    assert names

    # A folder of the user's has a file of that name. Or they replaced one of an earlier run.
    for turn, name in enumerate(names):
        for is_rerun in [False] if name.endswith(RECORD_SUFFIXES) else [False, True]:
            if is_rerun:
                shutil.copytree(written, out)
                (out / name).unlink()
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            list(PLACE.values())[(turn + is_rerun) % len(PLACE)](mine, out / name)
            assert_refused(write, tmp_path, "another folder|a new folder")
            shutil.rmtree(out)

    # A subfolder is a link to one of the user's.
    for subfolder in {name.split("/")[0] for name in names if "/" in name}:
        shutil.copytree(written, out)
        (out / subfolder).symlink_to((out / subfolder).rename(tmp_path / subfolder))
        assert_refused(write, tmp_path, subfolder)
        shutil.rmtree(out)

    # An earlier version kept no list of its files. They are replaced, and no others are.
    shutil.copytree(written, out, ignore=shutil.ignore_patterns(WRITTEN))
    others = ["notes.txt", ".download.partial", "exports/notes.csv", "progress/sweep-notes.npz"]
    for name in others:
        (out / name).parent.mkdir(exist_ok=True)
        shutil.copy(mine, out / name)
    (out / ".report.html.partial").hardlink_to(mine)
    write()
    assert [(out / name).read_bytes() for name in [*others, mine]] == [MINE] * 5
    assert (out / WRITTEN).exists()


@pytest.mark.parametrize("name", ["slices.parquet", "misses.parquet", "detections.parquet"])
def test_a_table_that_an_unlisted_audit_does_not_imply_is_the_users(given, mine, tmp_path, name):
    out = tmp_path / "out"
    shutil.copytree(given.audit.folder, out, ignore=shutil.ignore_patterns(WRITTEN))
    shutil.copy(mine, out / name)
    assert_refused(
        lambda: given.client.audit(given.model, given.data, out, sample=20, **LAYERS), out, name
    )


def test_pictures_join_an_audit_only_if_its_page_is_weaklinks(given, mine, tmp_path):
    out = shutil.copytree(given.audit.folder, tmp_path / "out")
    shutil.copy(mine, out / "report.html")
    for _ in ("with a list", "with none"):
        assert_refused(lambda: given.client.visualize(given.model, out), out, "report.html")
        (out / WRITTEN).unlink(missing_ok=True)


@pytest.mark.parametrize("name", [".lock", WRITTEN, ".commit"])
def test_a_hidden_file_of_the_users_is_kept(given, mine, tmp_path, name):
    shutil.copy(mine, tmp_path / name)
    with pytest.raises(weaklink.InputError, match=name):
        given.audit.report(tmp_path)
    assert (tmp_path / name).read_bytes() == MINE


def test_every_file_of_an_old_folder_stays_weaklinks_once_it_has_a_list(client, tmp_path):
    zipfile.ZipFile(ROOT / "tests/fixtures/format1.zip").extractall(tmp_path)
    for index in (2, 1):
        client.visualize(
            DEMO_MODEL, tmp_path / "pictures", for_classes=[index], steps=1, preprocess="unit"
        )
    assert {"class-1.png", "class-2.png", WRITTEN} <= set(contents(tmp_path / "pictures"))


@pytest.mark.parametrize("command", [["demo", "-o", "."], ["report", "."]])
def test_the_commands_with_no_call_of_their_own_refuse_too(given, mine, tmp_path, command):
    out = shutil.copytree(given.audit.folder, tmp_path / "out")
    shutil.copy(mine, out / "report.html")
    result = run(*command, cwd=out)
    assert result.returncode == 2
    assert (out / "report.html").read_bytes() == MINE
    assert "report.html, which weaklink did not write" in result.stderr


def edited(path, target):
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"version": "2"})
    onnx.save(model, target)


def optimised(path, target):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize("command", WRITE_A_MODEL)
def test_an_export_replaces_only_an_earlier_export(given, mine, tmp_path, monkeypatch, command):
    channel = given.audit.weakest.channels[0]
    monkeypatch.setattr(steering.SteerCommand, "_choose", lambda *_: (channel,))
    monkeypatch.setattr(steering, "_require_achievement", lambda *_: None)
    path = tmp_path / "export.onnx"

    def write():
        WRITE_A_MODEL[command](given, path)

    write()
    write()
    earlier = path.rename(tmp_path / "earlier.onnx")
    edited(earlier, tmp_path / "edited.onnx")
    optimised(earlier, tmp_path / "optimised.onnx")
    with zipfile.ZipFile(tmp_path / "backup.zip", "w") as backup:
        backup.write(earlier)
    others = [mine, given.model, given.model.with_name("weights.bin")]
    others += [tmp_path / name for name in ("edited.onnx", "optimised.onnx", "backup.zip")]
    for turn, other in enumerate(others):
        list(PLACE.values())[turn % len(PLACE)](other, path)
        assert_refused(write, tmp_path, "Export to a new file")
        path.unlink()

    # An earlier version put no seal in its exports.
    model = onnx.load(earlier)
    for node in model.graph.node:
        if node.name.startswith(MARK):
            node.ClearField("doc_string")
    onnx.save(model, path)
    (tmp_path / ".export.onnx.partial").symlink_to(mine)
    write()
    assert path.read_bytes() != model.SerializeToString()
    assert mine.read_bytes() == MINE


def test_a_servers_cache_evicts_only_its_own_models(mine, tmp_path):
    cache = tmp_path / "cache"
    names = [f"{'a' * 64}/1-notes.txt", "b" * 64, ".incoming-mail/letter.txt"]
    for name in names:
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(mine, cache / name)
        os.utime(cache / name.split("/")[0], (0, 0))
    store = Store(Settings(cache_dir=cache, cache_bytes=10))
    for content in (b"a model", b"another"):
        part = pb.Part(name="", size=len(content), sha256=hashlib.sha256(content).hexdigest())
        store.put([part], iter([content]))
    assert store.size() == len(b"another")
    assert [(cache / name).read_bytes() for name in names] == [MINE] * 3


@pytest.mark.slow
def test_a_server_does_not_take_a_files_place_for_its_socket(mine, tmp_path):
    result = run("serve", "--listen", f"unix:{mine}", "--cache-dir", tmp_path / "cache")
    assert "Cannot listen" in result.stderr
    assert mine.read_bytes() == MINE
