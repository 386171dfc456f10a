#!/usr/bin/env bash
# Install with pip alone into a new environment outside the checkout, and run every command.
# Dependencies must come from wheels, which proves that no compiler is needed.
# scripts/check_install.sh PYTHON wheel|git
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
temporary_directory=$(mktemp -d)
trap 'chmod -R u+w "$temporary_directory"; rm -rf "$temporary_directory"' EXIT
"$1" -m venv "$temporary_directory/env"
cd "$temporary_directory"
unset PYTHONPATH CMDSTAN
export PATH=$temporary_directory/env/bin:$PATH SEULAB_CACHE=$temporary_directory/cache
# The variable also reaches the pip that installs build dependencies.
export PIP_ONLY_BINARY=:all: CC=false CXX=false

if [ "$2" = git ]; then
  pip install --quiet "git+file://$root"
else
  pip wheel --quiet --no-deps --wheel-dir dist "$root"
  pip install --quiet dist/*.whl
fi
pip check
chmod -R a-w env

cat >study.yaml <<'STUDY'
model: m_1
design: {M: 10, N: 30, K: 3, D: 2, R: 6, S: 10}
priors: {alpha: "lognormal(2, 0.5)"}
replicates: 16
STUDY
seulab recover study.yaml --out recovery --quiet
seulab plan study.yaml --width log_alpha=1.2 --out plan --quiet
seulab prior study.yaml --best 0.6 0.9
seulab optimize study.yaml --for delta --out design.json
seulab trials study.yaml --simulate --out choices.csv
seulab fit choices.csv --compare --out fit
seulab predict fit choices.csv --out predictions.csv
seulab adapt study.yaml --trials 3 --out tree.json
python -c "import seulab; print(seulab.FitResult.load('fit').summary)"
echo "Every command ran on $(python --version)."
