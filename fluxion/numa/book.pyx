"""The NUMA zones of every node, as a layer of the search.

A caller that does not know which zones the pods on a node have may give it one table of free amounts
for each possible world, and a ticket has a share in each. A pod fits if kubelet would admit it in all of them.
Usually there is one world. A pod that kubelet may serve in several ways multiplies the worlds by those ways, and
an older ticket's shares then repeat.

Kubelet makes the choices, and all that we decide is the order in which it meets the pods. It takes the lowest zone
with room, so any packing of pods into single zones is admitted if they come zone by zone: each gets the zone meant
for it, or a lower one that is finished with. A demand's further ways are therefore the higher zones with room,
and whoever takes one must bind the pods in the order of `rank`. Any other pod has one further way, which is to come
last: its ticket holds nothing, and each pod after it must leave it room.
"""

from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree, PyMem_RawRealloc
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from fluxion.numa.admission cimport MAX_CELLS, MAX_ZONES, RESTRICTED, Machine, Pod
from fluxion.numa.kubelet cimport (
    MAX_OUTCOMES, TOO_MANY, MachineData, PodData, aligns, count, outcomes, read_table, takes_one_zone, write_table,
)
from fluxion.pack.layer cimport NO_WAY, Layer

from fluxion.numa.kubelet import machine_data, pod_data
from fluxion.numa.model import MAX_WORLDS
from fluxion.pack.model import Cause

CAUSE = Cause("numa", "no NUMA zone that kubelet would admit the pod to")

cdef enum:
    NONE = -1

cdef int max_worlds = MAX_WORLDS


cdef struct Standing:
    bint closed
    bint reordered  # a ticket has another zone than kubelet's next
    bint in_order  # a ticket holds only if the pods come in the order of their tickets
    int last  # the demand that is to be admitted after all the others


cdef struct NodeState:
    const Machine* machine  # NULL for a node without zones
    int64_t* free  # a table for each world
    int worlds
    int64_t edition  # new with every `set_node`
    int newest  # the last ticket taken in this edition
    Standing standing


cdef struct Ticket:
    int64_t* share  # a table for each world
    int worlds
    int64_t edition  # the share counts only while this is its node's
    int64_t serial  # 0 while the entry is unused
    int node
    int suspensions
    int next_unused
    NodeState before  # what to go back to, if the ticket is given back while it is the newest


cdef void* grown(void* block, int* length, int needed, size_t size) noexcept nogil:
    """The block with room for `needed` entries, the new ones zeroed. NULL leaves it as it was."""
    if needed <= length[0]:
        return block
    cdef int longer = max(needed, 2 * length[0], 64)
    block = PyMem_RawRealloc(block, longer * size)
    if block != NULL:
        memset(<char*>block + length[0] * size, 0, (longer - length[0]) * size)
        length[0] = longer
    return block


cdef class NumaBook(Layer):
    cdef NodeState* nodes
    cdef int node_span
    cdef const Pod** demands
    cdef int demand_span
    cdef Ticket* tickets
    cdef int ticket_span
    cdef int tickets_made
    cdef int first_unused
    cdef int64_t counter  # the source of editions and serials
    cdef bint everywhere
    cdef public bint reorders
    cdef dict machines  # these two own what `nodes` and `demands` point to
    cdef dict pods
    cdef list spare_demands

    def __cinit__(self, bint everywhere=False):
        self.cause = CAUSE
        self.everywhere = everywhere
        self.first_unused = NONE
        self.machines = {}
        self.pods = {}
        self.spare_demands = []

    def __dealloc__(self):
        cdef int index
        for index in range(self.node_span):
            PyMem_RawFree(self.nodes[index].free)
        for index in range(self.tickets_made):
            PyMem_RawFree(self.tickets[index].share)
        PyMem_RawFree(self.nodes)
        PyMem_RawFree(self.demands)
        PyMem_RawFree(self.tickets)

    def add_demand(self, demand):
        cdef PodData pod = pod_data(demand)
        cdef int number = self.spare_demands.pop() if self.spare_demands else len(self.pods)
        cdef void* demands = grown(self.demands, &self.demand_span, number + 1, sizeof(Pod*))
        if demands == NULL:
            raise MemoryError
        self.demands = <const Pod**>demands
        self.demands[number] = &pod.c
        self.pods[number] = pod
        return number

    def drop_demand(self, int demand):
        del self.pods[demand]
        self.demands[demand] = NULL
        self.spare_demands.append(demand)

    def set_node(self, int node, topology, free, dict shares=None, bint closed=False):
        cdef MachineData machine = machine_data(topology)
        cdef int world, cells = machine.c.cells
        if node < 0 or not free:
            raise ValueError("a node needs a vertex and at least one world")
        cdef void* nodes = grown(self.nodes, &self.node_span, node + 1, sizeof(NodeState))
        if nodes == NULL:
            raise MemoryError
        self.nodes = <NodeState*>nodes
        self.clear_node(node)
        cdef NodeState* entry = &self.nodes[node]
        entry.free = <int64_t*>PyMem_RawCalloc(len(free) * cells, sizeof(int64_t))
        if entry.free == NULL:
            raise MemoryError
        self.machines[node] = machine
        entry.machine = &machine.c
        entry.worlds = len(free)
        entry.standing.closed = closed
        for world in range(entry.worlds):
            read_table(free[world], entry.free + world * cells, cells)
        for ticket, tables in (shares or {}).items():
            self.restate(self.issued(ticket), node, tables)

    def clear_node(self, int node):
        if 0 <= node < self.node_span:
            PyMem_RawFree(self.nodes[node].free)
            self.counter += 1
            self.nodes[node] = NodeState(NULL, NULL, 0, self.counter, NONE, Standing(False, False, False, NONE))
            self.machines.pop(node, None)

    def new_ticket(self, int node):
        cdef int ticket = self.issue(node)
        if ticket == NO_WAY:
            raise MemoryError
        return ticket

    def share(self, int ticket):
        cdef Ticket* entry = self.issued(ticket)
        if not self.counts(entry):
            return None
        return write_table(entry.share, self.nodes[entry.node].machine.cells)

    def serial(self, int ticket):
        return self.issued(ticket).serial

    def is_reordered(self, int node):
        if not 0 <= node < self.node_span or self.nodes[node].machine == NULL:
            return False
        return self.nodes[node].standing.reordered or self.nodes[node].standing.last != NONE

    def rank(self, int ticket):
        cdef Ticket* entry = self.issued(ticket)
        cdef const NodeState* node = &self.nodes[entry.node]
        cdef int cell
        for cell in range(node.machine.cells if self.counts(entry) else 0):
            if entry.share[cell]:
                return cell % node.machine.zones if node.standing.reordered else 0, entry.serial
        return MAX_ZONES, entry.serial

    def send_to_back(self, int ticket):
        self.counter += 1
        self.issued(ticket).serial = self.counter

    cdef Ticket* issued(self, int ticket) except NULL:
        if not 0 <= ticket < self.tickets_made or not self.tickets[ticket].serial:
            raise KeyError(ticket)
        return &self.tickets[ticket]

    cdef int restate(self, Ticket* ticket, int node, tables) except -1:
        cdef int world, cells = self.nodes[node].machine.cells
        if ticket.node != node or len(tables) != self.nodes[node].worlds:
            raise ValueError("a ticket needs a share in each world of its own node")
        if not self.renew(ticket, len(tables)):
            raise MemoryError
        for world in range(len(tables)):
            read_table(tables[world], ticket.share + world * cells, cells)
        if ticket.suspensions:
            self.credit(ticket, 1)
        return 0

    cdef int issue(self, int node) noexcept nogil:
        cdef void* tickets
        cdef int ticket = self.first_unused
        if ticket == NONE:
            tickets = grown(self.tickets, &self.ticket_span, self.tickets_made + 1, sizeof(Ticket))
            if tickets == NULL:
                return NO_WAY
            self.tickets = <Ticket*>tickets
            ticket = self.tickets_made
            self.tickets_made += 1
        else:
            self.first_unused = self.tickets[ticket].next_unused
        self.counter += 1
        memset(&self.tickets[ticket], 0, sizeof(Ticket))
        self.tickets[ticket].serial, self.tickets[ticket].node = self.counter, node
        return ticket

    cdef bint renew(self, Ticket* ticket, int worlds) noexcept nogil:
        """Give the ticket an empty share in so many worlds."""
        cdef NodeState* node = &self.nodes[ticket.node]
        PyMem_RawFree(ticket.share)
        ticket.share = <int64_t*>PyMem_RawCalloc(worlds * node.machine.cells, sizeof(int64_t))
        ticket.edition, ticket.worlds = node.edition, worlds
        return ticket.share != NULL

    cdef inline bint counts(self, const Ticket* ticket) noexcept nogil:
        return ticket.share != NULL and ticket.edition == self.nodes[ticket.node].edition

    cdef void credit(self, const Ticket* ticket, int sign) noexcept nogil:
        cdef NodeState* node
        cdef int world, cell, cells
        if self.counts(ticket):
            node = &self.nodes[ticket.node]
            cells = node.machine.cells
            for world in range(node.worlds):
                for cell in range(cells):
                    node.free[world * cells + cell] += sign * ticket.share[world % ticket.worlds * cells + cell]

    cdef inline bint concerns(self, int node, int demand) noexcept nogil:
        if node >= self.node_span or self.nodes[node].machine == NULL:
            return False
        return aligns(self.nodes[node].machine, self.demands[demand])

    cdef bint serve(self, Ticket* ticket, int demand, int choice) noexcept nogil:
        """Work out the ticket's shares, and charge the node with them."""
        cdef NodeState* node = &self.nodes[ticket.node]
        cdef const Pod* pod = self.demands[demand]
        cdef bint served, movable = node.worlds == 1 and takes_one_zone(node.machine, pod)
        if node.standing.closed and node.machine.policy >= RESTRICTED:
            return False
        if node.standing.reordered and not movable:
            return False
        ticket.before = node[0]
        if choice == 0:
            served = self.fill(ticket, pod)
        elif movable:
            served = not node.standing.in_order and self.fill_higher(ticket, pod, choice)
            node.standing.reordered |= served
        else:
            served = choice == 1 and self.put_last(ticket, demand)
        if served:
            node.standing.in_order |= not movable
            self.credit(ticket, -1)
        return served

    cdef bint put_last(self, Ticket* ticket, int demand) noexcept nogil:
        cdef NodeState* node = &self.nodes[ticket.node]
        if node.standing.last != NONE or node.machine.policy < RESTRICTED or not self.renew(ticket, 1):
            return False
        node.standing.last = demand
        return True

    cdef bint fill(self, Ticket* ticket, const Pod* pod) noexcept nogil:
        """False if any world may refuse the pod. With too many outcomes to follow, the pod closes the node."""
        cdef int64_t shares[MAX_OUTCOMES * MAX_CELLS]
        cdef NodeState* node = &self.nodes[ticket.node]
        cdef int world, way, found = 0, ways = 1, worlds = node.worlds, cells = node.machine.cells
        cdef size_t size = cells * sizeof(int64_t)
        for world in range(worlds):
            found = outcomes(node.machine, pod, node.free + world * cells, shares, NULL)
            if not found:
                return False
            ways = max(ways, found)
        cdef bint lost = ways == TOO_MANY or ways * worlds > max_worlds
        if lost or self.everywhere:
            ways = 1
        if not (self.renew(ticket, ways * worlds) and multiply_worlds(node, ways)):
            return False
        for world in range(worlds):
            if worlds > 1:
                found = outcomes(node.machine, pod, node.free + world * cells, shares, NULL)
            if self.everywhere:
                charge_every_zone(node.machine, shares)
            for way in range(ways):
                memcpy(ticket.share + (way * worlds + world) * cells, shares + way % found * cells, size)
        node.standing.closed |= lost
        return True

    cdef bint fill_higher(self, Ticket* ticket, const Pod* pod, int choice) noexcept nogil:
        """The share that kubelet would give if so many of the zones with room were full."""
        cdef int64_t shares[MAX_OUTCOMES * MAX_CELLS]
        cdef int64_t free[MAX_CELLS]
        cdef const Machine* machine = self.nodes[ticket.node].machine
        cdef int cell
        memcpy(free, self.nodes[ticket.node].free, machine.cells * sizeof(int64_t))
        for _ in range(choice + 1):
            if not outcomes(machine, pod, free, shares, NULL):
                return False
            for cell in range(machine.resources * machine.zones):
                if shares[cell]:
                    free[cell] = 0
        if not self.renew(ticket, 1):
            return False
        memcpy(ticket.share, shares, machine.cells * sizeof(int64_t))
        return True

    # The layer

    cdef int room(self, int node, int demand, int maximum, bint idle) noexcept nogil:
        if not self.concerns(node, demand):
            return maximum
        cdef const NodeState* entry = &self.nodes[node]
        cdef const Machine* machine = entry.machine
        cdef int world
        if idle:
            return count(machine, self.demands[demand], machine.allocatable, maximum)
        if entry.standing.closed and machine.policy >= RESTRICTED:
            return 0
        for world in range(entry.worlds):
            maximum = count(machine, self.demands[demand], entry.free + world * machine.cells, maximum)
        return maximum

    cdef int take(self, int node, int demand, int choice) noexcept nogil:
        cdef bint concerned = self.concerns(node, demand)
        cdef int last, ticket = NO_WAY if choice and not (concerned and self.reorders) else self.issue(node)
        if ticket == NO_WAY or not concerned:
            return ticket
        if self.serve(&self.tickets[ticket], demand, choice):
            self.nodes[node].newest = ticket
            last = self.nodes[node].standing.last
            if last == NONE or admits(&self.nodes[node], self.demands[last]):
                return ticket
        else:
            self.tickets[ticket].suspensions = 1  # so that nothing is credited for it
        self.give_back(ticket)
        return NO_WAY

    cdef void give_back(self, int ticket) noexcept nogil:
        cdef Ticket* entry = &self.tickets[ticket]
        cdef NodeState* node
        if not entry.suspensions:
            self.credit(entry, 1)
        if self.counts(entry) and entry.before.edition == entry.edition:
            node = &self.nodes[entry.node]
            if node.newest == ticket:
                node.worlds, node.standing = entry.before.worlds, entry.before.standing
                node.newest = entry.before.newest
        PyMem_RawFree(entry.share)
        memset(entry, 0, sizeof(Ticket))
        entry.next_unused, self.first_unused = self.first_unused, ticket

    cdef void suspend(self, int ticket) noexcept nogil:
        self.tickets[ticket].suspensions += 1
        if self.tickets[ticket].suspensions == 1:
            self.credit(&self.tickets[ticket], 1)

    cdef void resume(self, int ticket) noexcept nogil:
        if self.tickets[ticket].suspensions == 1:
            self.credit(&self.tickets[ticket], -1)
        self.tickets[ticket].suspensions = max(self.tickets[ticket].suspensions - 1, 0)


cdef bint admits(const NodeState* node, const Pod* pod) noexcept nogil:
    cdef int64_t shares[MAX_OUTCOMES * MAX_CELLS]
    cdef int world
    if pod == NULL:  # its demand was dropped
        return True
    for world in range(node.worlds):
        if not outcomes(node.machine, pod, node.free + world * node.machine.cells, shares, NULL):
            return False
    return not node.standing.closed


cdef bint multiply_worlds(NodeState* node, int times) noexcept nogil:
    cdef int copy, cells = node.worlds * node.machine.cells
    cdef void* free = PyMem_RawRealloc(node.free, times * cells * sizeof(int64_t)) if times > 1 else <void*>node.free
    if free == NULL:
        return False
    node.free = <int64_t*>free
    node.worlds *= times
    for copy in range(1, times):
        memcpy(node.free + copy * cells, node.free, cells * sizeof(int64_t))
    return True


cdef void charge_every_zone(const Machine* machine, int64_t* share) noexcept nogil:
    cdef int64_t amount
    cdef int row, zone
    for row in range(machine.resources):
        amount = 0
        for zone in range(machine.zones):
            amount += share[row * machine.zones + zone]
        for zone in range(machine.zones):
            share[row * machine.zones + zone] = amount
