#include "board.h"

#include <assert.h>
#include <string.h>

#define QUEUE (1U << 20)
#define MILLISECOND_NS 1000000U
#define NEVER UINT64_MAX

typedef struct {
    size_t head, tail;
    uint64_t arrives_ns, leaves_ns;
    uint8_t leaving;
} wire_t;

board_t board;
fg_guard_t guard;
static fg_memory_t memory;
static wire_t wires[FG_PORT_COUNT];
static uint8_t queued[FG_PORT_COUNT][QUEUE];
static uint32_t queued_bauds[FG_PORT_COUNT][QUEUE];
static uint64_t tick_ns, busy_until_ns;
static bool locked;

void fg_board_set_baud(fg_port_t port, uint32_t baud) {
    assert(baud >= 4800U && baud <= 921600U);
    board.bauds[port] = baud;
}

void fg_board_set_pins(bool alarm, bool led) {
    board.alarm = alarm;
    board.led = led;
}

void fg_board_lock(void) {
    assert(!locked);
    locked = true;
}

void fg_board_unlock(void) { locked = false; }

void board_reset(uint32_t cause) {
    if (cause == POWER_CYCLE) {
        memset(&memory, 0, sizeof memory);
        for (size_t port = 0U; port < FG_PORT_COUNT; port++) {
            wires[port] = (wire_t){0U, 0U, NEVER, NEVER, 0U};
        }
    }
    memset(&guard, 0, sizeof guard);
    board.resets++;
    board.turn_ns = 0U;
    board.bauds[FG_PORT_MAVLINK] = 921600U;
    busy_until_ns = board.now_ns;
    tick_ns = board.now_ns + MILLISECOND_NS;
    fg_guard_init(&guard, &memory, cause == POWER_CYCLE ? FG_FAULT_NONE : (fg_fault_t)cause,
                  board.deny_gnss);
    fg_guard_start(&guard);
}

static uint64_t byte_ns(fg_port_t port) { return UINT64_C(10000000000) / board.bauds[port]; }

static void expect_byte(fg_port_t port) {
    wire_t *wire = &wires[port];
    const uint32_t baud = queued_bauds[port][wire->tail % QUEUE];
    wire->arrives_ns = board.now_ns + (baud != 0U ? UINT64_C(10000000000) / baud : byte_ns(port));
    wire->arrives_ns = wire->head == wire->tail ? NEVER : wire->arrives_ns;
}

void board_send(fg_port_t port, uint8_t byte, uint32_t baud) {
    wire_t *wire = &wires[port];
    if (wire->head - wire->tail < QUEUE) {
        queued[port][wire->head % QUEUE] = byte;
        queued_bauds[port][wire->head++ % QUEUE] = baud;
    }
    if (wire->arrives_ns == NEVER) {
        expect_byte(port);
    }
}

static void receive(fg_port_t port) {
    const size_t at = wires[port].tail++ % QUEUE;
    const uint32_t baud = queued_bauds[port][at];
    if (baud == 0U || baud == board.bauds[port]) {
        fg_guard_receive(&guard, port, queued[port][at], 0U);
    } else if (baud < board.bauds[port] || at % (baud / board.bauds[port]) == 0U) {
        // At the wrong rate come nonsense and framing errors, no faster than the port can count.
        const uint32_t noise = (uint32_t)at * 2654435761U;
        fg_guard_receive(&guard, port, (uint8_t)(noise >> 24U), noise >> 16U & FG_LINE_ERROR);
    }
    expect_byte(port);
}

static uint64_t earlier(uint64_t a, uint64_t b) { return a < b ? a : b; }

void board_run(uint64_t duration_ns) {
    const uint64_t end_ns = board.now_ns + duration_ns;
    for (;;) {
        uint64_t next_ns = tick_ns;
        for (fg_port_t port = FG_PORT_RECEIVER; port < FG_PORT_COUNT; port++) {
            wire_t *wire = &wires[port];
            if (wire->leaves_ns == NEVER && fg_guard_can_transmit(&guard, port)) {
                wire->leaving = fg_guard_transmit(&guard, port);
                wire->leaves_ns = board.now_ns + byte_ns(port);
            }
            next_ns = earlier(next_ns, earlier(wire->arrives_ns, wire->leaves_ns));
        }
        board.now_ns = earlier(next_ns, end_ns);
        if (next_ns > end_ns) {
            return;
        }
        for (fg_port_t port = FG_PORT_RECEIVER; port < FG_PORT_COUNT; port++) {
            if (wires[port].arrives_ns == next_ns) {
                receive(port);
            }
            if (wires[port].leaves_ns == next_ns) {
                wires[port].leaves_ns = NEVER;
                board_sent(port, wires[port].leaving);
            }
        }
        if (tick_ns == next_ns) {
            tick_ns += MILLISECOND_NS;
            if (!fg_guard_tick(&guard)) {
                board_reset(FG_FAULT_WATCHDOG);
            }
        }
        if (next_ns >= busy_until_ns) {
            fg_guard_poll(&guard);
            assert(!locked);
            busy_until_ns = next_ns + board.turn_ns;
        }
    }
}
