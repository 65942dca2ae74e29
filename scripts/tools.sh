# shellcheck shell=bash
# Puts the test tools on the PATH.
tools="${XDG_CACHE_HOME:-$HOME/.cache}/ferryline-tools"
newest_postgres=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
export PATH="$tools/bin:${TEST_POSTGRES_BIN:-$newest_postgres}:$PATH:/usr/sbin"
export TEST_PYTHON="$tools/python/bin/python"
