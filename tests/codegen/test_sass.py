"""`kernel.sass` and `kernel.resource_usage`, against NVIDIA's tools run by hand."""

import re
import subprocess
from dataclasses import replace

import pytest

from tests.schedule.fusions import program, transpose
from xlaviz.codegen.toolchain import libdevice, sass
from xlaviz.errors import ArgumentError, UnsupportedError
from xlaviz.schedule.device import DEVICES
from xlaviz.view import code
from xlaviz.view.activity import Activity

TRANSPOSE = transpose((70, 50), (1, 0))


def run(tool, *arguments, cwd):
    return subprocess.run([sass.find_tool(tool), *arguments], cwd=cwd, capture_output=True, text=True, check=True)


def instructions(text):
    return re.findall(r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", text)


def sass_pane(kernel):
    return next(pane["lines"] for pane in code.panes(kernel, Activity(kernel.code.body)) if pane["title"] == "SASS")


@pytest.mark.parametrize("device", ["t4", "h100"])
def test_the_text_and_the_counts_are_those_of_the_tools(device, tmp_path):
    (kernel,) = program(TRANSPOSE, device).kernels
    (tmp_path / "k.ptx").write_text(kernel.ptx)
    log = run("ptxas", "-v", "-arch", kernel.device.arch, "k.ptx", "-o", "k.cubin", cwd=tmp_path).stderr
    assert kernel.sass == run("nvdisasm", "-c", "k.cubin", cwd=tmp_path).stdout
    assert {"LDG", "STS", "BAR", "LDS", "STG"} <= set(re.findall("[A-Z]+", kernel.sass))
    assert f"Used {kernel.resource_usage.registers} registers" in log
    assert kernel.resource_usage[1:] == (0, 0, 0)


def test_spills_are_counted(tmp_path):
    """Sixty-four values are live at once, and the PTX allows 24 registers."""
    loads = "".join(f"ld.volatile.global.f32 %f{n}, [%p+{4 * n}];\n" for n in range(64))
    stores = "".join(f"st.volatile.global.f32 [%p+{4 * n}], %f{63 - n};\n" for n in range(64))
    head = ".version 7.0\n.target sm_75\n.address_size 64\n.entry k(.param .u64 p) .maxnreg 24"
    ptx = f"{head} {{\n.reg .f32 %f<64>;\n.reg .u64 %p;\nld.param.u64 %p, [p];\n{loads}{stores}ret;\n}}\n"
    (tmp_path / "k.ptx").write_text(ptx)
    log = run("ptxas", "-v", "-arch=sm_75", "k.ptx", cwd=tmp_path).stderr
    usage = sass.assemble(ptx, "sm_75").resource_usage
    assert usage.registers == 24 and min(usage) > 0
    assert "{} bytes stack frame, {} bytes spill stores, {} bytes spill loads".format(*usage[1:]) in log


def test_the_code_view_ties_instructions_to_steps():
    (kernel,) = program(TRANSPOSE).kernels
    lines = sass_pane(kernel)
    shown = [line.text.strip() for line in lines if not line.text.endswith(":")]
    assert shown == [text for text in instructions(kernel.sass) if text != "NOP"]
    tags = {op: {line[1:] for line in lines if op in line.text} for op in ("LDG", "STS", "BAR", "LDS", "STG")}
    assert tags == {
        "LDG": {(0, "p")},
        "STS": {(0, "")},
        "BAR": {(1, "")},
        "LDS": {(2, "shared")},
        "STG": {(2, "")},
    }


def test_only_a_kernels_own_offline_page_runs_the_tools(monkeypatch):
    compiled, tools, find_tool = program(TRANSPOSE), [], sass.find_tool
    monkeypatch.setattr(sass, "find_tool", lambda name: tools.append(name) or find_tool(name))
    compiled.explore().html()
    assert tools == []
    compiled.kernels[0].explore().html()
    assert tools == ["ptxas", "nvdisasm"]


def test_a_missing_tool_is_named_with_its_install_command(monkeypatch, tmp_path):
    (kernel,), ptxas = program(TRANSPOSE).kernels, sass.find_tool("ptxas")
    monkeypatch.setattr(libdevice, "toolkits", lambda: [tmp_path])
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnsupportedError, match=r"ptxas was not found.*pip install nvidia-cuda-nvcc-cu12"):
        _ = kernel.resource_usage
    (tmp_path / "ptxas").symlink_to(ptxas)
    assert kernel.resource_usage.registers > 0
    with pytest.raises(UnsupportedError, match=r"nvdisasm was not found.*pip install nvidia-cuda-nvdisasm"):
        _ = kernel.sass
    assert "pip install nvidia-cuda-nvdisasm" in sass_pane(kernel)[0].text


def test_a_device_without_sass_is_explained():
    with pytest.raises(ArgumentError, match="does not run SASS"):
        _ = program(TRANSPOSE, "mi300").kernels[0].sass
    with pytest.raises(UnsupportedError, match=r"ptxas failed: .*sm_99"):
        _ = program(TRANSPOSE, replace(DEVICES["h100"], arch="sm_99")).kernels[0].sass
