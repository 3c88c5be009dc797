"""Where candidate schedules come from: a user's rules, ours, and MetaSchedule's stock rules."""

import random
import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms

from speedwell.errors import UserError
from speedwell.tune.autotune.convolution import CONVOLUTION
from speedwell.tune.autotune.rules import Option, Rule, blocks, is_reduction, our_rule
from speedwell.tune.autotune.target import Processor

RULE_KEY = "speedwell.rule"
USER = "your rule"


@dataclass(frozen=True)
class Source:
    """Makes a schedule from a list of choices. Past the end of the list it takes the best guess."""

    name: str
    propose: Callable[[Sequence[int]], Any]


def read_rules(path: Path) -> dict[str, Rule]:
    try:
        rules = runpy.run_path(str(path)).get("RULES")
    except Exception as error:
        raise UserError(f"Cannot load the rules in {path}: {type(error).__name__}: {error}") from None
    if not isinstance(rules, dict) or not all(isinstance(key, str) and callable(rules[key]) for key in rules):
        raise UserError(f'{path} must define RULES = {{"part of an operator\'s name": function, ...}}.')
    return rules


def sign(sch: Any, name: str) -> Any:
    """Write the rule's name into the trace, where the records keep it."""
    sch.annotate(sch.get_sblock("root"), RULE_KEY, name)
    return sch


def author(sch: Any) -> str:
    return str(sch.get(sch.get_sblock("root")).annotations[RULE_KEY])


def choices(trace: Any) -> list[int]:
    return [int(trace.decisions[step]) for step in trace.insts if step.kind.name == "SampleCategorical"]


def from_rule(name: str, rule: Rule, module: Any) -> Source:
    def propose(picks: Sequence[int]) -> Any:
        sch, remaining = Schedule(module), iter(picks)

        def choose(options: Sequence[Option]) -> Option:
            count = len(options)
            pick = next(remaining, 0) % count
            sch.sample_categorical(list(range(count)), [1 / count] * count, decision=pick)
            return options[pick]

        rule(sch, choose)
        return sign(sch, name)

    return Source(name, propose)


def from_stock_rules(module: Any, processor: Processor) -> Source:
    @cache
    def context() -> Any:
        kind = processor.target.kind.name
        rules = list(ms.ScheduleRule.create(kind))
        if processor.is_cpu:
            # Random placement and deep unrolling give candidates that take seconds each to compile.
            slow = (ms.schedule_rule.RandomComputeLocation, ms.schedule_rule.ParallelizeVectorizeUnroll)
            rules = [rule for rule in rules if not isinstance(rule, slow)]
            rules.append(ms.schedule_rule.ParallelizeVectorizeUnroll(16, 64, [0, 16, 64], True))
        space = ms.space_generator.PostOrderApply(sch_rules=rules, postprocs=kind, mutator_probs=kind)
        made = ms.TuneContext(
            module, target=processor.target, space_generator=space, search_strategy="replay-trace", num_threads=1
        )
        made.pre_tuning(max_trials=2**30, num_trials_per_iter=1)
        return made

    def propose(picks: Sequence[int]) -> Any:
        if not (candidates := context().generate_measure_candidates()):
            raise RuntimeError("no candidate is valid on this device")
        return sign(candidates[0].sch, "stock rules")

    return Source("stock rules", propose)


def sources(name: str, module: Any, processor: Processor, user_rules: dict[str, Rule]) -> list[Source]:
    """The rules that compete for one operator, in the order in which they get their first trial."""
    found = [from_rule(f"{USER} {key}", rule, module) for key, rule in user_rules.items() if key in name]
    sch = Schedule(module)
    stages = blocks(sch)
    if processor.is_cpu:
        found.append(from_rule("speedwell", our_rule(sch, processor), module))
    reduces = any(is_reduction(sch, block) for block in stages.values())
    if not processor.is_cpu or (reduces and CONVOLUTION not in stages):
        found.append(from_stock_rules(module, processor))
    return found


def vary(picks: Sequence[int], generator: random.Random) -> list[int]:
    """Mostly a neighbour of a good schedule, with a choice or two changed; now and then a fresh start."""
    if not picks or generator.random() < 0.2:
        return [generator.randrange(2**20) for _ in range(32)]
    varied = list(picks)
    for _ in range(generator.choice([1, 1, 2])):
        varied[generator.randrange(len(varied))] = generator.randrange(2**20)
    return varied
