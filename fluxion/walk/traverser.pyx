"""The depth-first walk. docs/matcher.md states its rules.

Visiting a vertex leaves *candidates* on a stack: the vertex itself if it serves a request, the slots that it
forms, or what it passes up from below. The vertex above sorts them by merit and chooses.

Fluxion visits everything and sorts at the root. But nothing beneath a candidate adds to its merit, so we visit
in order of merit and stop when the count is covered, which gives the same answer. At the top that means
scanning one ranking of all the vertices of a type, less those known to fail. A top-level slot's merit
is a sum that depends on what is free, so its sites are ranked by a bound, and the scan stops once no site that is
left could beat the slots in hand.
"""

from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport free

from fluxion.memory cimport regrow, stack_clear, stack_push, zeroed
from fluxion.walk.graph cimport NONE, ResourceGraph, Ranked, Span, Vertex, goes_before, sort_ranked
from fluxion.walk.query cimport BLOCK_BITS, RUN_BITS, SLOT, Ask, Asks, Query, largest_within

cdef enum:
    TWO = -2  # as the request that a vertex matches


cdef inline int64_t _plus(int64_t total, int64_t more) noexcept nogil:
    return total + min(more, INT64_MAX - total)


cdef inline int _match(const Ask* all, Asks asks, int type) noexcept nogil:
    cdef int number, found = NONE
    for number in range(asks.first, asks.first + asks.count):
        if all[number].type == type or all[number].type == SLOT:
            found = number if found == NONE else TWO
    return found


cdef class Traverser:
    def __cinit__(self, ResourceGraph graph not None):
        self.graph, self.vertices = graph, graph.vertices
        self.met_at = <int*>zeroed(graph.size if graph.has_twins else 1, sizeof(int))

    def __dealloc__(self):
        free(self.candidates)
        free(self.choices)
        free(self.met_at)
        stack_clear(&self.tallies)
        stack_clear(&self.twins_met)

    cdef bint search(self, Query query, int64_t now, int64_t start, int64_t end, bint idle) noexcept nogil:
        """`self.query` must be the query already. On success, choice 0 has the answer."""
        cdef int number
        self.asks, self.now, self.start, self.end, self.idle = query.asks, now, start, end, idle
        for number in range(self.twins_met.size):
            self.met_at[self.twins_met.at[number]] = 0
        self.learning, self.twins_met.size = query.learns and not (idle or self.graph.has_twins), 0
        if self.learning:
            if now < query.since or end - start < query.duration:
                query.forget()
            query.since = now
        self.n_candidates = self.n_choices = 0
        self._new_choice(NONE, False)
        if query.top.count and self.asks[0].blocks != NULL:
            for number in range(query.top.count):
                self._scan(number)
        else:
            self._visit_top(0)
        self.shortage.ask = NONE
        return self._choose(0, query.top, 0, 0)

    cdef Shortage explain(self) noexcept nogil:
        """After a failed search: what one of the vertices that failed lacks, if anything."""
        cdef int vertex = self.query.example
        self.learning, self.shortage.ask = False, NONE
        if vertex != NONE:
            self._visit(vertex, self.query.top, False, True)
        return self.shortage

    # The top level

    cdef void _scan(self, int number) noexcept nogil:
        cdef Ask* ask = &self.asks[number]
        cdef int64_t* not_before = self.query.not_before
        cdef int64_t least, supply = 0
        cdef int block, place, vertex, before
        cdef Ranked worst = Ranked(INT64_MAX, INT64_MAX, NONE)  # of enough slots, once there are enough
        for block in range((ask.n_ranked >> BLOCK_BITS) + 1):
            if self.learning and ask.blocks[block] > self.start:
                continue
            least = INT64_MAX
            for place in range(block << BLOCK_BITS, min((block + 1) << BLOCK_BITS, ask.n_ranked)):
                if ask.sites != NULL and goes_before(&worst, &ask.sites[place]):
                    return
                vertex = ask.ranking[place] if ask.sites == NULL else ask.sites[place].item
                before = self.n_candidates
                if not (self.learning and not_before[vertex] > self.start):
                    self.soonest = INT64_MAX
                    if self._is_reachable(vertex):
                        self._visit(vertex, self.query.top, False, True)
                    self._learn(vertex, before, INT64_MAX)
                if ask.sites != NULL:
                    self._cull(ask, &worst)
                elif self.n_candidates > before:
                    supply = _plus(supply, self.vertices[vertex].size)
                    if supply >= ask.maximum:
                        return
                least = min(least, not_before[vertex])
            if self.learning:
                ask.blocks[block] = least

    cdef void _cull(self, Ask* ask, Ranked* worst) noexcept nogil:
        """Keep only the best slots: when there first are enough, and then whenever they have doubled."""
        if self.n_candidates >> (worst.item != NONE) >= ask.maximum:
            sort_ranked(self.candidates, self.n_candidates, sizeof(Candidate))
            self.n_candidates = ask.maximum
            worst[0] = (<Ranked*>&self.candidates[ask.maximum - 1])[0]

    cdef bint _is_reachable(self, int vertex) noexcept nogil:
        """Whether a walk from the root would pass through all its ancestors."""
        vertex = self.vertices[vertex].parent
        while vertex != NONE:
            if self.asks[0].sites == NULL and _match(self.asks, self.query.top, self.vertices[vertex].type) != NONE:
                return False
            if not self._is_available(vertex, False):
                self.query.depends_above |= self.soonest != INT64_MAX
                return False
            vertex = self.vertices[vertex].parent
        return True

    cdef void _visit_top(self, int vertex) noexcept nogil:
        cdef int64_t outer = self.soonest
        cdef int before = self.n_candidates
        if self.learning and self.query.not_before[vertex] > self.start:
            self.soonest = min(outer, self.query.not_before[vertex])
        else:
            self.soonest = INT64_MAX
            self._visit(vertex, self.query.top, False, True)
            self._learn(vertex, before, outer)

    cdef void _learn(self, int vertex, int before, int64_t outer) noexcept nogil:
        """A failure at a later start says nothing of the times before it, unless those are known to fail."""
        if self.learning and self.n_candidates == before:
            if self.start == self.now or self.start == self.query.not_before[vertex]:
                self.query.not_before[vertex] = self.soonest
                self.query.learnt_below = max(self.query.learnt_below, vertex + 1)
        self.soonest = min(self.soonest, outer)

    # One vertex

    cdef void _visit(self, int vertex, Asks asks, bint exclusive, bint top) noexcept nogil:
        cdef Vertex* here = &self.vertices[vertex]
        cdef int number = _match(self.asks, asks, here.type)
        cdef int choice, base = self.n_candidates, choices = self.n_choices
        cdef bint passable = top or self.query.skips_levels
        if number == TWO or (number == NONE and not passable) or (here.has_twin and self._met_its_twin(vertex)):
            return
        if number == NONE or self.asks[number].type == SLOT:
            if not self._is_available(vertex, exclusive):
                return
            if number != NONE and self.query.can_form(vertex, number):
                self._form(vertex, number)
                if top and self.n_candidates == base:
                    self.query.example = vertex
            elif passable:
                self._gather(vertex, asks, 1, exclusive, top)
            return
        cdef Ask* ask = &self.asks[number]
        if exclusive and ask.exclusive == 0:
            return
        exclusive |= ask.exclusive == 1
        if not self._is_available(vertex, exclusive):
            return
        choice = self._new_choice(vertex, exclusive or self.query.whole[here.type])
        if ask.slot != NONE and self.query.can_form(vertex, ask.slot):
            self._form(vertex, ask.slot)
        elif ask.inner.count:
            self._gather(vertex, ask.inner, 1, exclusive, False)
        if self._choose(vertex, ask.inner, base, choice):
            self.ticks += 1
            self._offer(Candidate(here.merit, _tie(self, vertex), choice, number, here.size))
        else:
            self.n_choices = choices
            self.query.example = vertex if top else self.query.example

    cdef bint _met_its_twin(self, int vertex) noexcept nogil:
        """A walk visits a stored vertex once, under the parent that the walk reaches first."""
        cdef int home = self.vertices[vertex].home
        if self.met_at[home] == 0:  # the root, which is vertex 0, has no twin
            self.met_at[home] = vertex
            stack_push(&self.twins_met, home)
        return self.met_at[home] != vertex

    cdef bint _is_available(self, int vertex, bint exclusive) noexcept nogil:
        cdef Vertex* here = &self.vertices[vertex]
        if here.is_node and self.query.barred != NULL and self.query.barred[vertex]:
            return False
        if self.idle:
            return True
        if here.has_twin:
            here = &self.vertices[here.home]
        if not (here.up and self._is_clear(here.holds)):
            return False
        return not (exclusive or self.query.whole[here.type]) or self._is_clear(here.touches)

    cdef bint _is_clear(self, const Span* span) noexcept nogil:
        while span != NULL:
            if span.start < self.end and self.start < span.end:
                self.soonest = min(self.soonest, span.end)
                if span.start > self.start:  # a shorter job might have ended before the span
                    self.query.duration = max(self.query.duration, span.start - self.start + 1)
                return False
            span = span.next
        return True

    cdef void _gather(self, int vertex, Asks asks, int64_t runs, bint exclusive, bint top) noexcept nogil:
        """Visit the children, until each request has so many runs of its largest count; 0 visits them all."""
        cdef Vertex* here = &self.vertices[vertex]
        cdef int place, child, number, before, open = asks.count, base = self.tallies.size
        cdef int64_t* tally  # for each ask, its whole runs and what has been gathered towards the next
        for _ in range(2 * asks.count):
            stack_push(&self.tallies, 0)
        for place in range(here.first_child, here.first_child + here.children):
            child, before = self.graph.order[place], self.n_candidates
            if top and self.learning and self.query.not_before[child] > self.start:
                self.soonest = min(self.soonest, self.query.not_before[child])
                continue
            number = _match(self.asks, asks, self.vertices[child].type)
            if number >= 0 and self.graph.weights == NULL and self.asks[number].type == SLOT:
                runs = 0  # slots do not come in order of merit
            if runs and number >= 0 and self.tallies.at[base + 2 * (number - asks.first)] >= runs:
                continue
            if top:
                self._visit_top(child)
            else:
                self._visit(child, asks, exclusive, False)
            for number in range(before, self.n_candidates if runs else before):
                tally = self.tallies.at + base + 2 * (self.candidates[number].ask - asks.first)
                tally[1] = _plus(tally[1], self.candidates[number].size)
                if tally[1] >= self.asks[self.candidates[number].ask].maximum:
                    tally[0], tally[1] = tally[0] + 1, 0
                    open -= tally[0] == runs
            if runs and open == 0:
                break
        self.tallies.size = base

    cdef void _form(self, int vertex, int slot) noexcept nogil:
        """Cut each member type's candidates into runs. Slot i is run i of every type."""
        cdef Asks members = self.asks[slot].inner
        cdef int number, place, end, run, base = self.n_candidates, slots = 0, first = base
        cdef int64_t supply, count, got
        self._gather(vertex, members, 0 if self.graph.weights == NULL else self.asks[slot].maximum, True, False)
        cdef int top = self.n_candidates
        if self.graph.cuts_worst_first:
            for place in range(base, top):
                self.candidates[place].merit *= -1
        for number in range(members.first, members.first + members.count):
            self.n_candidates = top
            end = self._sort_out(first, number, &supply)
            self.n_candidates = top + slots
            count, run, got = largest_within(&self.asks[number], supply), 0, 0
            for place in range(first, end if count else first):
                if run == slots and number == members.first:
                    self.ticks += 1
                    self._offer(
                        Candidate(
                            -1 if self.graph.high else 1, _tie(self, vertex) + run, self._new_choice(NONE, False),
                            slot, 1
                        )
                    )
                    slots += 1
                if run == slots:
                    break
                self._adopt(self.candidates[top + run].choice, self.candidates[place].choice)
                self.candidates[top + run].merit += self.candidates[place].merit * (
                    -1 if self.graph.cuts_worst_first else 1
                )
                got = _plus(got, self.candidates[place].size)
                if got >= count:
                    run, got = run + 1, 0
            slots, first = run, end
            if slots == 0:
                if self.shortage.ask == NONE:
                    self.shortage = Shortage(number, vertex, self.asks[number].minimum, supply)
                break
        for run in range(slots):
            self.candidates[base + run] = self.candidates[top + run]
        self.n_candidates = base + slots

    cdef int _sort_out(self, int base, int number, int64_t* supply) noexcept nogil:
        """Bring one request's candidates to `base`, best first, and return where they end."""
        cdef int place, end = base
        supply[0] = 0
        for place in range(base, self.n_candidates):
            if self.candidates[place].ask == number:
                supply[0] = _plus(supply[0], self.candidates[place].size)
                self.candidates[end], self.candidates[place] = self.candidates[place], self.candidates[end]
                end += 1
        sort_ranked(self.candidates + base, end - base, sizeof(Candidate))
        return end

    cdef bint _choose(self, int vertex, Asks asks, int base, int choice) noexcept nogil:
        """Give `choice` the best candidates for each request. The candidates leave the stack either way."""
        cdef int number, end, first = base
        cdef int64_t supply, count = 1
        for number in range(asks.first, asks.first + asks.count):
            end = self._sort_out(first, number, &supply)
            count = largest_within(&self.asks[number], supply)
            if count == 0:
                if self.shortage.ask == NONE:
                    self.shortage = Shortage(number, vertex, self.asks[number].minimum, supply)
                self.n_candidates = base
                return False
            while count > 0:
                self._adopt(choice, self.candidates[first].choice)
                count, first = count - self.candidates[first].size, first + 1
            first = end
        self.n_candidates = base
        return True

    cdef int _new_choice(self, int vertex, bint exclusive) noexcept nogil:
        if self.n_choices == self.choice_room:
            self.choice_room = 2 * self.choice_room + 256
            self.choices = <Choice*>regrow(
                self.choices, self.n_choices * sizeof(Choice), self.choice_room * sizeof(Choice)
            )
        self.choices[self.n_choices] = Choice(vertex, exclusive, NONE, NONE)
        self.n_choices += 1
        return self.n_choices - 1

    cdef void _adopt(self, int parent, int child) noexcept nogil:
        self.choices[child].next, self.choices[parent].first = self.choices[parent].first, child

    cdef void _offer(self, Candidate candidate) noexcept nogil:
        if self.n_candidates == self.candidate_room:
            self.candidate_room = 2 * self.candidate_room + 256
            self.candidates = <Candidate*>regrow(
                self.candidates, self.n_candidates * sizeof(Candidate), self.candidate_room * sizeof(Candidate)
            )
        self.candidates[self.n_candidates] = candidate
        self.n_candidates += 1


cdef inline int64_t _tie(Traverser walk, int vertex) noexcept nogil:
    """Equal merits keep the order of Fluxion's walk, which is ours only where the policy stops early."""
    return (walk.ticks if walk.graph.weights != NULL else <int64_t>walk.vertices[vertex].stored) << RUN_BITS
