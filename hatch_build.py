"""Add the native engine to a wheel. Where it can't be compiled, the wheel gets a note of the reason in its place."""

import runpy
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

native = SimpleNamespace(**runpy.run_path(str(Path(__file__).parent / "scripts" / "compile_native.py")))


class NativeEngine(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return ["ziglang>=0.15.2,<0.18"] if native.needs_zig() else []

    def initialize(self, version: str, build_data: dict) -> None:
        self.scratch = Path(tempfile.mkdtemp())
        folder = native.NATIVE if version == "editable" else self.scratch
        try:
            made = folder / native.EXTENSION
            native.compile_to(made)
        except native.CompileError as error:
            made = folder / "not_compiled.txt"
            made.write_text(str(error), "utf-8")
            self.app.display_warning(f"The native engine wasn't compiled, because {error}. Builds will be slow.")
        else:
            platform = self.build_config.builder.get_best_matching_tag().rpartition("-")[2]
            build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}")
        if version != "editable":
            build_data["force_include"][str(made)] = f"shardstore/native/{made.name}"

    def finalize(self, version: str, build_data: dict, artifact_path: str) -> None:
        shutil.rmtree(self.scratch)
