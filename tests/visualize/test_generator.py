import pytest

from edgewise.compose import Chain
from edgewise.visualize import MermaidGenerator, to_mermaid


def same(text: str) -> str: ...


def compile_into(folder, name, **options):
    chain = Chain[str](name=name).then(Chain[str]().then(same))
    return chain.compile(on_compile=[MermaidGenerator(folder, **options)])


def test_it_writes_the_diagram_under_the_graphs_name(tmp_path, capsys):
    folder = tmp_path / "new" / "folder"
    compile_into(str(folder), "检索 rag")
    app = compile_into(folder, "检索 rag", direction="LR", depth=0, types=False)
    [file] = folder.iterdir()
    assert file.name == "检索 rag.mmd"
    assert file.read_text("utf-8") == to_mermaid(app, direction="LR", depth=0, types=False)
    assert capsys.readouterr() == ("", "")


def test_every_name_gets_its_own_file_inside_the_folder(tmp_path):
    folder = tmp_path / "deep" / "out"
    names = ["../up", "..", ".", "a/b", "a%2Fb", "a\\b", "C:x", str(tmp_path / "absolute")]
    names += ["a\0b", "a\nb", "\ud800", "語" * 300, "語" * 301, "nul", "COM1.x"]
    for name in names:
        compile_into(folder, name)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [file.parent for file in files] == [folder] * len(names)
    assert {"%6Eul.mmd", "%2E.%2Fup.mmd"} <= {file.name for file in files}


def test_a_bad_option_fails_before_any_compile(tmp_path):
    with pytest.raises(ValueError, match="direction"):
        MermaidGenerator(tmp_path, direction="sideways")
