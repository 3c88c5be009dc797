"""The partial evaluator. It knows syntax, control flow and the outside world; `ops` tells it what operations do."""
