PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab notebooks test lint

lab: .venv/.lab
	$(BIN)/xlaviz lab

# Run the tour and the lessons again, and store their text and pictures in them.
notebooks: .venv/.dev
	XLAVIZ_WIDGETS=0 $(BIN)/jupyter nbconvert --to notebook --execute --inplace --coalesce-streams \
		--ExecutePreprocessor.record_timing=False notebooks/tour.ipynb notebooks/lessons/*.ipynb

test: .venv/.dev
	$(BIN)/python -m pytest -n auto --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.lab .venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$(subst .,,$(suffix $@))]"
	touch $@

# The two checks below take minutes, and each builds its environment afresh under build/.
.PHONY: test-binder test-colab

# As Binder would: copy the checkout, make the environment, run postBuild. Then run the tour and a lesson.
test-binder: IN_BINDER = cd build/binder/home && micromamba run --prefix $(CURDIR)/build/binder/env
test-binder:
	rm -rf build/binder && mkdir -p build/binder/home
	git ls-files -z | xargs -0 cp --parents --target-directory build/binder/home
	micromamba create --yes --prefix $(CURDIR)/build/binder/env --file binder/environment.yml
	$(IN_BINDER) binder/postBuild
	$(IN_BINDER) jupyter execute xlaviz-course/tour.ipynb xlaviz-course/lessons/01_*.ipynb

# Needs PYTHON=python3.13. With no index to fetch from, the third install fails if the second changed a pin.
# nbgrader needs a newer IPython than Colab's, so the test that grades a class is skipped.
test-colab: PIP = build/colab/bin/python -m pip install --quiet
test-colab:
	$(PYTHON) -c "import sys; sys.exit(sys.version_info[:2] != (3, 13) and 'Colab has Python 3.13: set PYTHON')"
	$(PYTHON) -m venv --clear build/colab
	$(PIP) --requirement tests/colab.txt
	$(PIP) --editable .
	$(PIP) --no-index --no-deps --requirement tests/colab.txt
	$(PIP) --editable ".[test]" --constraint tests/colab.txt
	build/colab/bin/python -m pytest -n auto --dist loadgroup $(TESTS)
