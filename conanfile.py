"""The recipe for Conan 2. `conan create .` puts Sennit into the local cache."""

import re
from pathlib import Path

from conan import ConanFile
from conan.tools.files import copy


class Sennit(ConanFile):
    name = "sennit"
    description = "A header-only C++20 library that runs and trains neural networks"
    license = "MIT"
    package_type = "header-library"
    settings = "os"
    no_copy_source = True
    exports_sources = (
        "LICENSE",
        "include/*",
        "src/*",
        "cmake/sennit-conan.cmake",
        "cmake/sennit-extras.cmake",
    )

    def set_version(self) -> None:
        header = Path(self.recipe_folder, "include/sennit/core/version.hpp").read_text()
        self.version = ".".join(re.findall(r"#define SENNIT_VERSION_\w+ (\d+)", header))

    def package_id(self) -> None:
        # Nothing in the package is compiled, so one package serves every system.
        self.info.clear()

    def package(self) -> None:
        copy(self, "*", self.source_folder, self.package_folder, excludes="LICENSE")
        copy(self, "LICENSE", self.source_folder, Path(self.package_folder, "licenses"))

    def package_info(self) -> None:
        self.cpp_info.bindirs = []
        self.cpp_info.libdirs = []
        if self.settings.os in ("Linux", "FreeBSD"):
            self.cpp_info.system_libs = ["pthread"]
        self.cpp_info.set_property("cmake_build_modules", ["cmake/sennit-conan.cmake"])
        self.cpp_info.set_property("cmake_config_version_compat", "AnyNewerVersion")
