# make run [PROJECT=dir] [ARGS='--local']   set up, and start nanocode in that folder (default: this one)
# make test [ARGS='-k undo']                set up, and run lint, types and tests
# From a project's own folder: make -f path/to/nanocode/Makefile run

# The shell works out the paths, as make's own functions split them at spaces.
ROOT := $(shell cd "$$(dirname "$(strip $(MAKEFILE_LIST))")" && pwd)
VENV := $(ROOT)/.venv
PROJECT = .
ARGS =
EXTRAS = all,dev
HIGHLIGHTER = pygments
PYTHON = python3 python3.13 python3.12 python3.11 python3.10
unexport PROJECT ARGS

# An import uses cached bytecode, while a script is compiled at each start. The clone takes the project's
# place in sys.path, so that no file of the project's is imported. scripts/start.py adds the extras that a
# flag or an MCP configuration needs.
START = import sys; sys.path[0] = sys.argv.pop(1); from scripts import start; sys.exit(start.main())

.PHONY: run test venv runtime-packages dev-packages
.SILENT: run venv runtime-packages dev-packages

# MAKEFLAGS would carry PROJECT and ARGS into every make that the agent runs.
run: runtime-packages
	unset MAKEFLAGS MAKELEVEL MAKEOVERRIDES MFLAGS; \
	project='$(subst ','\'',$(value PROJECT))'; \
	case "$$project" in "~/"*) project="$$HOME/$${project#??}";; esac; \
	cd "$$project" && exec "$(VENV)/bin/python" -c '$(START)' "$(ROOT)" $(value ARGS)

test: dev-packages
	cd "$(ROOT)" && .venv/bin/ruff check
	cd "$(ROOT)" && .venv/bin/ruff format --check
	cd "$(ROOT)" && .venv/bin/mypy
	cd "$(ROOT)" && .venv/bin/pytest -n 2 $(value ARGS)

venv:
	test -x "$(VENV)/bin/python" && test -x "$(VENV)/bin/pip" && exit; \
	for python in $(PYTHON); do \
		if "$$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then \
			echo "Making $(VENV)" >&2; rm -f "$(VENV)"/*.installed; \
			exec "$$python" -I -m venv "$(VENV)" >&2; \
		fi; \
	done; \
	echo "nanocode needs Python 3.10 or newer. Name yours: make run PYTHON=/path/to/python" >&2; exit 2

# $(call install,NAME,PACKAGES) runs pip unless it has already done so for this pyproject.toml.
install = cd "$(ROOT)" && if ! cmp -s pyproject.toml .venv/$(1).installed; then \
	echo "Installing the $(1) packages" >&2 && \
	.venv/bin/python -m pip install --quiet --disable-pip-version-check $(2) </dev/null >&2 && \
	cp pyproject.toml .venv/$(1).installed; fi

runtime-packages: venv
	$(call install,runtime,requests python-dotenv $(HIGHLIGHTER))

dev-packages: venv
	$(call install,development,--editable ".[$(EXTRAS)]")
