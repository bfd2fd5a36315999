.DEFAULT_GOAL := help
.PHONY: help setup demo quick test lint

BIN := .venv/bin
export PATH := $(CURDIR)/.tools/bin:$(PATH)

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile

setup: ## Install the project into .venv, and bubblewrap if it may
	@.ci/setup project

demo: setup ## Run the starter suite: no key, no network
	$(BIN)/pytest suites/ --arms=A,B --trials=5

quick: ## Run the tests that need no jail, browser or download
	@.ci/setup tools
	AGENTBENCH_QUICK=1 $(BIN)/pytest -q -n auto --dist=worksteal

test: ## Install all that the tests use, and run them
	@.ci/setup tests
	. .tools/env && $(BIN)/pytest -n 3 --dist=worksteal --durations=5

lint: ## Check style, types, the import layers and the pages' scripts
	@.ci/setup lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	biome ci --error-on-warnings
	tsc --checkJs
