"""Where each axis lands: the edit that a user would make by hand, before choosing Run All."""

import ast
import itertools

from ..planning.steps import Level, PlanError, Step, set_call
from ..reading import syntax
from ..reading.syntax import overlap, root
from ..reading.uses import Use
from ..snapshots import name_of
from . import origin, places, unread
from .defaults import Default, Defaults, overwritten
from .derived import Derived
from .editing import Axes, AxisEdits
from .namesakes import Namesakes
from .places import Site
from .settings import Settings
from .signatures import Signatures
from .survey import Survey


class Landing:
    def __init__(self, survey: Survey, axes: Axes) -> None:
        self.said: list[str] = []  # where each landed, if that is not obvious
        self.uses: dict[str, Use] = {}
        self.variables: set[str] = set()  # the keys that the notebook or the cell assigns
        self.in_body: set[str] = set()  # those that the cell assigns, or whose holder it makes
        self.elsewhere: set[str] = set()  # those whose own variable or path is not to be set
        self.signatures, self.edits = Signatures(survey), AxisEdits(survey, axes)
        self._survey, self._axes = survey, axes
        self._derived = Derived(survey, axes.keys)
        self._settings = Settings(survey, self.signatures, axes.keys)
        self._namesakes = Namesakes(survey, self.signatures)
        every = survey.influences
        self._is_looked_up = any(survey.effects(step).scope.looks_up for step in survey.job.body)
        self._reads_config = any(_reads_config(step) for step in every)
        self._has_flags = any("--" in text for step in every for text in _texts(survey, step))
        for key in sorted(axes.keys, key=lambda key: key.count(".")):
            self._land(key)

    def known_keys(self) -> set[str] | None:
        """The axes, and the variables that only the cell reads. None if the code reads its config."""
        survey = self._survey
        above = (step for step in survey.influences if step.statement)
        read = {root(path) for step in above for path in survey.effects(step).scope.paths}
        only_here = survey.body.needs - read - survey.body.binds
        return None if self._reads_config else {*self._axes.keys, *only_here}

    def unread(self, key: str) -> str:
        return unread.message(self._survey, self.signatures, key)

    def _land(self, key: str) -> None:
        if "." in key and key not in self._axes.paths:  # a config's key may be any text
            self.uses[key] = Use.REAL if self._reads_config else Use.NONE
            return
        if "." not in key and key != "seed" and self._on_its_source(key):
            self.uses[key] = self._use_of_source(key)
            self.elsewhere.add(key)
            return
        use = self._on_path(key, key) if "." in key else self._on_variable(key)
        if self._is_looked_up and key in self._axes.texts:
            use = Use.REAL
        if (self._has_flags and use is not Use.REAL) or self._is_in_command(key):
            for flag in places.flags(self._survey.sources, key):
                raise PlanError(
                    f"{key} is swept, but the code has {flag}. Put {{{key}}} in place of that value, "
                    f"or str({key}) in a list."
                )
        is_unsettled = use is Use.NONE or (use is not Use.REAL and key not in self.variables)
        if is_unsettled and "." not in key and key != "seed":
            use = self._on_place(key, use)
        elif key in self.variables - self.in_body and key != "seed":
            self._check_other_places(key)
        elif key == "seed" and key not in self.variables:
            self.said += [
                f"seed gives replicates on the same data (to edit {path}, sweep that)"
                for path in self._settings.fields(key)
            ]
        self.uses[key] = (
            Use.REAL
            if self._reads_config and use is Use.NONE and key not in (*self._axes.ranges, "seed")
            else use
        )

    def _use_of_source(self, key: str) -> Use:
        """What the job does with the variable, or with the field that it is made from."""
        survey, site = self._survey, next(iter(self._namesakes.assignments(key)), None)
        if not site or self._is_looked_up or self._reads_config or syntax.blocks(site.step.node):
            return Use.REAL
        others = (step for step in survey.influences if step is not site.step)
        fields = self._settings.fields(key)
        if any(
            overlap(p, f) for s in others for p in survey.effects(s).scope.paths for f in fields
        ):
            return Use.REAL
        is_read = any(key in s.code.reads for s in survey.job.body) or survey.reads(key)
        return max(survey.uses(survey.position[site.step]).of(key), Use(is_read))

    def _on_its_source(self, key: str) -> bool:
        """Land on what a variable of that name is made from, if that is where its value is chosen."""
        namesakes, kinds = self._namesakes, self._axes.plain_types.get(key, ())
        if not (sites := namesakes.assignments(key)):
            if path := namesakes.spread_from(key):
                self._on_field(key, path)
            return bool(path)
        fields = self._settings.fields(key)
        if len(fields) == 1 and namesakes.is_made_from(
            key, path := next(iter(fields)), bool(kinds)
        ):
            self._on_field(key, path)
            return True
        if len(fields) == 1 and namesakes.reads(sites[0].step, path := next(iter(fields))):
            self.said.append(f"{key} replaces the variable, and not {path}")
        elif number := len(sites) == 1 and namesakes.number_in(sites[0], kinds):
            self._on_site(key, number)
            return True
        return False

    def _on_field(self, key: str, path: str) -> None:
        self._on_path(key, path)
        self.in_body.discard(key)
        self.said.append(f"{key} replaces {path}")

    def _on_site(self, key: str, place: Site) -> None:
        self.edits.fill(place, key)
        self.said.append(f"{key} replaces the value in {place.quote()}")

    def _check_other_places(self, key: str) -> None:
        """Look at the places that keep a value of their own, though they have a variable's name."""
        survey = self._survey
        is_read = any(key in survey.effects(step).scope.paths for step in survey.sources)
        for place in places.find(survey.sources, key, self.signatures):
            if not place.value or survey.uses().of_node(place.value) <= Use.SHOWN:
                continue
            if not is_read:
                raise PlanError(
                    f"The variable {key} only moves the job's random numbers or settings, while "
                    f"{place.quote()} has a value of its own. Write {key} in place of that value, "
                    "or give the variable another name."
                )
            if not place.step.statement:
                self.said.append(f"{key} replaces the variable, and not {place.quote()}")

    def _is_in_command(self, key: str) -> bool:
        commands = (step for step in self._survey.job.body if "get_ipython" in step.code.reads)
        return any(True for _ in places.flags(commands, key))

    def _replace(self, defaults: list[Default], key: str, path: str) -> None:
        for each in defaults:
            if each.target == path or not self._edit_holder(each.step, each.node, key, path):
                each.step.add_after(each.node, set_call(key, path, each is defaults[-1]))
            each.step.keys |= {key} if each.step.statement or key != path else set()
            each.step.level = Level.DIFFERS

    def _edit_holder(self, step: Step, node: ast.stmt, key: str, path: str) -> bool:
        """Give the value to what makes its holder. True if that has the last word on the field."""
        found, has_last_word = self._settings.places_to_edit(step, node, key, path)
        for place in found:
            self.edits.fill(place, key)
        return has_last_word

    def _in_body(self, key: str, path: str) -> Defaults:
        """Replace the defaults of the sweep's own cell."""
        found = Defaults(self._survey, self._survey.job.body, path)
        is_known = bool(found.found) or root(path) in self._survey.flow.names
        for place in found.overwrites:
            raise overwritten(key, *place)
        for each in found.later if "." in path or not is_known else ():
            raise overwritten(key, each.quote())
        found.drop_decided(self._axes.keys)
        self._replace(found.found, key, path)
        self.in_body |= {key} if found.found else set()
        self.edits.in_expressions(self._survey.job.body, key)
        self.said += [
            f"{key} replaces {each.quote()}" for each in found.found[-1:] if key == each.target
        ]
        return found

    def _binders(self, key: str) -> list[Step]:
        """The notebook's steps that may give a variable a value of its own."""
        found = []
        for step in self._survey.job.steps:
            if not step.statement or key not in self._survey.flow.visits[step].outputs:
                continue
            # These work on the value, so they run as written, as they do in the sweep's own cell.
            # Not so `act = table[act]`, if the swept values are the functions themselves.
            old = self._survey.timeline.before(key, step.statement.serial)
            is_looked_up = old and old.snapshot.atom and key not in self._axes.plain_types
            is_plain = (made := step.statement.made.get(key)) and made.atom
            works = step.statement.run.is_setup or is_plain or not is_looked_up
            works = works or not isinstance(step.node, ast.Assign)
            if key in step.statement.bound | step.code.binds and not (
                works and key in step.code.reads
            ):
                found.append(step)
        return found

    def _on_variable(self, key: str) -> Use:
        survey = self._survey
        in_body, sources = self._in_body(key, key), set(survey.influences)
        binders = self._binders(key)
        self.variables |= {key} if binders or in_body.found else set()
        used = [step for step in binders if step in sources]
        binder, at = None, -1
        is_own = bool(in_body.found) and (in_body.are_sure or not used)
        if is_own:
            at = survey.position[in_body.found[0].step] - 1
        elif binder := self._set_variable(key, used or binders):
            at = survey.position[binder] - bool(binder.edits)
            self._derived.refuse_imported(key, binder)
        use = survey.uses(at).of(key)
        last = in_body.found[0] if in_body.found else binder
        if use < Use.REAL and used and last:
            until = survey.position[in_body.found[0].step if in_body.found else used[-1]]
            if survey.uses(survey.position[used[0]], until).of(key) is Use.REAL:
                raise PlanError(
                    f"{key} is assigned twice. The job computes with {used[0].quote()}, and not "
                    f"with {last.quote()}, which the sweep would replace. Give one of them another "
                    "name, or remove the second."
                )
        is_read = in_body.found or binder in sources or survey.reads(key)
        return use if is_read else Use.NONE

    def _set_variable(self, key: str, binders: list[Step]) -> Step | None:
        """Set it after the last step that did assign it, and after later ones that might."""
        done = [at for at, s in enumerate(binders) if s.statement and key in s.statement.bound]
        chosen = binders[done[-1] if done else -1 :]
        # A later branch that an axis decides runs as written, as it does for `if big: lr = 1`.
        chosen[1:] = itertools.takewhile(
            lambda step: not self._survey.follows(step, self._axes.keys, key), chosen[1:]
        )
        for step in chosen:
            self.edits.set_after(step, key, key)
            self.edits.in_expressions([step], key)
            chained = set(map(syntax.dotted, getattr(step.node, "targets", ())))
            others = sorted(chained - {"", *self._axes.keys}) if key in chained else []
            for other in (each for each in others if self._survey.reads(root(each))):
                raise PlanError(
                    f"{step.quote()} gives {other} the same value as {key}. Write {other} = {key} on "
                    "the next line if it is to follow the sweep, or else give it its own value."
                )
            if syntax.blocks(step.node) or key not in step.code.binds:
                self._inside(step, key, key)
        if not chosen:
            self.edits.set_after(None, key, key)
        elif len(done) > 1:
            self.said.append(f"{key} replaces {chosen[0].quote()}")
        return chosen[0] if chosen else None

    def _inside(self, step: Step, key: str, path: str) -> None:
        """Replace what a block of the notebook assigns, if the same block goes on to read it."""
        found = Defaults(self._survey, [step], path)
        if found.is_read and found.found:
            self._replace(found.found, key, path)
        elif found.is_read and found.overwrites and key not in step.code.binds:
            raise overwritten(key, *found.overwrites[0])

    def _set_path(self, key: str, path: str) -> None:
        """Give a setting its value where the notebook does."""
        survey, first = self._survey, self._settings.earliest_name(path)
        (setter, *later), is_made = self._settings.setters(first), False
        if setter and setter is not survey.flow.names[root(first)].value.binder:
            self.said.append(f"{key} replaces {setter.quote()}")
        elif setter:
            self._derived.refuse_shared(key, first, setter)
        if setter and syntax.blocks(setter.node):
            self._inside(setter, key, first)
        elif setter and first not in dict(syntax.assignments(setter.node)):
            found = origin.find(survey, self.signatures, setter, first)
            for step, other in found.readers if found else ():
                if other not in self._axes.keys:
                    raise PlanError(
                        f"{first} comes from {other}, which {step.quote()} reads too. Sweep {other} "
                        f"to change both. To change only {first}, assign it in a line of its own."
                    )
            if found and found.is_used and not found.readers:
                self._on_site(key, found.place)
                is_made = found.is_recomputed
            else:
                is_made = self._edit_holder(setter, setter.node, key, first)
        if is_made:
            self.elsewhere |= {key} & {path}
        for each in [] if is_made else [setter, *later]:
            self.edits.set_after(each, key, first)

    def _on_path(self, key: str, path: str) -> Use:
        survey, name = self._survey, root(path)
        in_body = self._in_body(key, path)
        if name in self._axes.keys:
            if name in self.edits.anchors:
                self.edits.set_after(self.edits.anchors[name], key, path)
        elif name in survey.flow.names and not in_body.are_sure:
            self._set_path(key, path)
        version = survey.flow.names.get(name)
        near = (
            survey.flow.ties.around([name])
            | {*map(name_of, [*version.snapshot.packages, root(version.snapshot.home)])}
            if version
            else {name}
        )
        if any(survey.reads(each) for each in near - {name}):
            return Use.REAL
        is_used = survey.reads(name) or survey.uses().of(name) > Use.SHOWN
        return max(survey.uses().of(path), Use.NAMED if is_used else Use.NONE)

    def _on_place(self, key: str, use: Use) -> Use:
        survey = self._survey
        fields = self._settings.fields(key)
        found = places.find(survey.sources, key, self.signatures)
        found = [
            p for p in found if not any(self._settings.belongs(p, *each) for each in fields.items())
        ]
        real = [p for p in found if not p.value or survey.uses().of_node(p.value) > Use.SHOWN]
        real = [p for p in real if p.step in survey.sure_sources] or real
        if use is Use.NONE and not (found or fields or key in self.variables or self._reads_config):
            real = places.left_to_default(survey.sources, key, self.signatures)
        shown = [p for p in found if use is Use.NONE or p.step.statement]
        found, kinds = real if real or fields else shown, self._axes.plain_types.get(key, ())
        found = [
            p for p in found if not (fields and kinds and self._namesakes.makes_object(p.value))
        ]
        fields = {p: s for p, s in fields.items() if not self._settings.passes_on(s, p, found)}
        options = [
            *(
                f"{step.quote() if step else path} (or sweep {path}=[...])"
                for path, step in fields.items()
            ),
            *(p.quote() for p in found),
        ]
        if not options or (len(options) > 1 and self._reads_config):
            return use
        if len(options) > 1:
            given = {syntax.dotted(each.value) for each in found}
            shared = given.pop() if len(given) == 1 and not fields else ""
            raise PlanError(
                f"{key} is no variable that the job reads, and the code gives it a value in "
                f"{len(options)} places: {'; '.join(options[:8])}. Write {key} in place of the value "
                f"at each one that is to follow the sweep, and assign {key} above them."
                + (f" Or sweep {shared}." if shared else "")
            )
        if use is Use.NAMED:
            raise PlanError(
                f"{key} goes only into a text, while the code has a value of its own: {options[0]}. "
                f"Write {key} in place of that value, or give the axis another name."
            )
        if found:
            self._on_site(key, self._namesakes.number_in(found[0], kinds) or found[0])
        for path in fields:
            self._on_field(key, path)
        return Use.REAL


def _texts(survey: Survey, step: Step) -> list[str]:
    return [text for code in survey.effects(step).called for text in code.strings]


def _reads_config(step: Step) -> bool:
    nodes = list(ast.walk(step.node))
    return any(getattr(n, "attr", "") == "config" for n in nodes) and places.mentions(
        step.node, "current_job"
    )
