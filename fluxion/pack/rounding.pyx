"""From the relaxation's blend to one filling for each node.

1. Each node takes the filling, of those in the blend, that keeps the running sums nearest to the blend's. The result
   is within a few pods of enough.
2. A filling that wastes more weight than the relaxation has to spare is in no answer. Nodes with just one other
   filling are settled.
3. Dynamic programming chooses again for the open nodes. A state is the pods so far of each shape but the last, and its
   value the most pods of the last. Where that is too large, states stay in a window around the sums of step 1, and only
   some nodes are opened, as unlike as can be. Only with every state and node does a failure prove anything.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memset

from fluxion.memory cimport Stack, stack_clear, stack_push, zeroed
from fluxion.pack.fillings cimport MAX_SHAPES, Filling, Fillings
from fluxion.pack.relaxation cimport MAX_MIXES, Relaxation

cdef enum:
    TRANSITIONS = 3_000_000  # about 20 ms
    WINDOW_STATES = 2500
    WIDEST_WINDOW = 49
    BUCKETS = 4096  # for counting the open nodes that offer each exchange
    MOST_ALIKE = 16

ctypedef struct Step:  # how a state was reached
    int state, filling


cdef Answer choose_fillings(Fillings fillings, const Relaxation* blend, int* chosen) except *:
    cdef _Repair repair = _Repair(fillings)
    with nogil:
        _round(fillings, blend, chosen)
        return repair.run(blend.weights[blend.size - 1], blend.slack, chosen)


cdef void _round(Fillings fillings, const Relaxation* blend, int* chosen) noexcept nogil:
    cdef double behind[MAX_SHAPES]
    cdef int options[MAX_MIXES]
    cdef int place, mix, shape, n_options
    cdef double error, least
    memset(behind, 0, sizeof(behind))
    for place in range(fillings.nodes.size):
        n_options, least = 0, -1
        chosen[place] = fillings.starts.at[place]
        for mix in range(blend.size):
            if blend.shares[mix] > 0:
                options[n_options] = fillings.best(place, blend.weights[mix])
                for shape in range(fillings.n_shapes):
                    behind[shape] += blend.shares[mix] * fillings.at[options[n_options]].pods[shape]
                n_options += 1
        for mix in range(n_options):
            error = 0
            for shape in range(fillings.n_shapes):
                error += (behind[shape] - fillings.at[options[mix]].pods[shape]) ** 2
            if least < 0 or error < least:
                chosen[place], least = options[mix], error
        for shape in range(fillings.n_shapes):
            behind[shape] -= fillings.at[chosen[place]].pods[shape]


@cython.final
cdef class _Repair:
    cdef Fillings fillings
    cdef int last  # the shape that is a state's value
    cdef uint8_t* viable  # by filling
    cdef int* options  # by place: its viable fillings
    cdef Stack open  # places
    cdef int widths[MAX_SHAPES]
    cdef int n_states

    def __cinit__(self, Fillings fillings):
        self.fillings, self.last = fillings, fillings.n_shapes - 1
        self.viable = <uint8_t*>zeroed(fillings.size, 1)
        self.options = <int*>zeroed(fillings.nodes.size, sizeof(int))

    def __dealloc__(self):
        free(self.viable)
        free(self.options)
        stack_clear(&self.open)

    cdef Answer run(self, const double* weights, double slack, int* chosen) noexcept nogil:
        cdef Filling pods = self.sum_of(chosen)
        if self.fillings.suffices(&pods):
            return FITS
        cdef int place, shape
        cdef double states = 1
        cdef int64_t transitions = self.mark_viable(weights, slack, chosen)
        for shape in range(self.last):
            self.widths[shape] = self.fillings.most.pods[shape] + 1
            states *= self.widths[shape]
        if states * max(transitions, 1) <= TRANSITIONS:
            self.n_states = <int>states
            for place in range(self.fillings.nodes.size):
                if self.options[place] > 1:
                    stack_push(&self.open, place)
            return FITS if self.choose_again(chosen) else CANNOT_FIT
        self.narrow_window()
        self.open_unlike_nodes(chosen)
        return FITS if self.choose_again(chosen) else UNDECIDED

    cdef Filling sum_of(self, const int* chosen) noexcept nogil:
        cdef Filling pods
        cdef int place, shape
        memset(&pods, 0, sizeof(pods))
        for place in range(self.fillings.nodes.size):
            for shape in range(self.fillings.n_shapes):
                pods.pods[shape] += self.fillings.at[chosen[place]].pods[shape]
        return pods

    cdef int64_t mark_viable(self, const double* weights, double slack, int* chosen) noexcept nogil:
        """Returns how many viable fillings the open nodes have."""
        cdef int place, filling, best
        cdef int64_t count = 0
        cdef double enough
        for place in range(self.fillings.nodes.size):
            best = self.fillings.best(place, weights)
            enough = self.fillings.worth(best, weights) - slack - 1e-9
            for filling in range(self.fillings.starts.at[place], self.fillings.starts.at[place + 1]):
                self.viable[filling] = filling == best or self.fillings.worth(filling, weights) >= enough
                self.options[place] += self.viable[filling]
            if not self.viable[chosen[place]]:
                chosen[place] = best
            count += self.options[place] if self.options[place] > 1 else 0
        return count

    cdef void narrow_window(self) noexcept nogil:
        cdef int shape, width = WIDEST_WINDOW
        cdef double states = WINDOW_STATES + 1
        while states > WINDOW_STATES:
            states = 1
            for shape in range(self.last):
                self.widths[shape] = min(self.widths[shape], width)
                states *= self.widths[shape]
            width -= 1
        self.n_states = <int>states

    cdef void open_unlike_nodes(self, const int* chosen) noexcept nogil:
        """First one node for each exchange of pods that some node offers, then a second, and so on."""
        cdef int offered[BUCKETS]
        cdef int alike, place, filling, left = TRANSITIONS // self.n_states
        cdef bint new
        memset(offered, 0, sizeof(offered))
        for alike in range(MOST_ALIKE):
            for place in range(self.fillings.nodes.size):
                if not 1 < self.options[place] <= left:
                    continue
                new = False
                for filling in range(self.fillings.starts.at[place], self.fillings.starts.at[place + 1]):
                    if self.viable[filling] and filling != chosen[place]:
                        new |= offered[self.exchange(chosen[place], filling)] <= alike
                if new:
                    for filling in range(self.fillings.starts.at[place], self.fillings.starts.at[place + 1]):
                        offered[self.exchange(chosen[place], filling)] += self.viable[filling]
                    stack_push(&self.open, place)
                    left -= self.options[place]
                    self.options[place] = 0

    cdef int exchange(self, int old, int new) noexcept nogil:
        cdef unsigned int shape, hashed = 0
        for shape in range(self.last + 1):
            hashed = hashed * 31 + self.fillings.at[new].pods[shape] - self.fillings.at[old].pods[shape]
        return hashed % BUCKETS

    cdef bint choose_again(self, int* chosen) noexcept nogil:
        cdef Filling* at = self.fillings.at
        cdef Filling usual = self.sum_of(chosen), low, next_low, pods
        cdef int* tables = <int*>zeroed(2 * self.n_states, sizeof(int))  # 1 + a value; 0 for out of reach
        cdef int* values = tables
        cdef int* next_values = tables + self.n_states
        cdef Step* steps = <Step*>zeroed(<size_t>self.open.size * self.n_states, sizeof(Step))
        cdef int turn, place, shape, state, filling, reached, value, found = -1
        for turn in range(self.open.size):
            for shape in range(self.last + 1):
                usual.pods[shape] -= at[chosen[self.open.at[turn]]].pods[shape]
        low = self.window(&usual)
        memset(&pods, 0, sizeof(pods))
        values[self.state_of(&usual, &pods, &low)] = 1 + usual.pods[self.last]
        for turn in range(self.open.size):
            place = self.open.at[turn]
            for shape in range(self.last):
                usual.pods[shape] += at[chosen[place]].pods[shape]
            next_low = self.window(&usual)
            memset(next_values, 0, self.n_states * sizeof(int))
            for state in range(self.n_states):
                if not values[state]:
                    continue
                pods = self.pods_of(state, &low)
                for filling in range(self.fillings.starts.at[place], self.fillings.starts.at[place + 1]):
                    reached = self.state_of(&pods, &at[filling], &next_low) if self.viable[filling] else -1
                    value = values[state] + at[filling].pods[self.last]
                    if reached >= 0 and value > next_values[reached]:
                        next_values[reached] = value
                        steps[<size_t>turn * self.n_states + reached] = Step(state, filling)
            values, next_values, low = next_values, values, next_low
        for state in range(self.n_states):
            pods = self.pods_of(state, &low)
            pods.pods[self.last] = values[state] - 1
            if self.fillings.suffices(&pods):
                found = state
        for turn in range(self.open.size - 1 if found >= 0 else -1, -1, -1):
            chosen[self.open.at[turn]] = steps[<size_t>turn * self.n_states + found].filling
            found = steps[<size_t>turn * self.n_states + found].state
        free(tables)
        free(steps)
        return found >= 0

    cdef Filling window(self, const Filling* usual) noexcept nogil:
        """Its low corner."""
        cdef Filling low
        cdef int shape, highest
        for shape in range(self.last):
            highest = self.fillings.most.pods[shape] + 1 - self.widths[shape]
            low.pods[shape] = min(max(usual.pods[shape] - self.widths[shape] // 2, 0), highest)
        return low

    cdef inline int state_of(self, const Filling* pods, const Filling* more, const Filling* low) noexcept nogil:
        """-1 below the window. Pods above it are dropped."""
        cdef int shape, offset, state = 0
        for shape in range(self.last):
            offset = pods.pods[shape] + more.pods[shape] - low.pods[shape]
            if offset < 0:
                return -1
            state = state * self.widths[shape] + min(offset, self.widths[shape] - 1)
        return state

    cdef inline Filling pods_of(self, int state, const Filling* low) noexcept nogil:
        cdef Filling pods
        cdef int shape
        for shape in range(self.last - 1, -1, -1):
            pods.pods[shape] = low.pods[shape] + state % self.widths[shape]
            state //= self.widths[shape]
        return pods
