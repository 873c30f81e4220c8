// A board with no hardware, on which `fixguard firmware build` counts the guard's instructions.
#include "fg_guard.h"

static fg_guard_t guard;
static fg_memory_t memory;

void fg_board_set_baud(fg_port_t port, uint32_t baud) {
    (void)port;
    (void)baud;
}

void fg_board_set_pins(bool alarm, bool led) {
    (void)alarm;
    (void)led;
}

void fg_board_lock(void) {}
void fg_board_unlock(void) {}

/// Whether the detector is running.
bool fg_timed_start(void) {
    fg_guard_init(&guard, &memory, FG_FAULT_NONE, true);
    fg_guard_start(&guard);
    return guard.detecting;
}

/// The interrupts' share of a millisecond in which fewer than FG_COPY_BYTES arrive.
void fg_timed_interrupts(fg_port_t port, const uint8_t *data, size_t size) {
    for (size_t i = 0U; i < size; i++) {
        fg_guard_receive(&guard, port, data[i], 0U);
    }
    for (fg_port_t out = FG_PORT_RECEIVER; out < FG_PORT_COUNT; out++) {
        while (fg_guard_can_transmit(&guard, out)) {
            (void)fg_guard_transmit(&guard, out);
        }
    }
    (void)fg_guard_tick(&guard);
}

/// The main loop's share.
void fg_timed_turn(void) {
    for (size_t turn = 0U; turn < 2U; turn++) { // Bytes that wrap around a ring take a second.
        fg_guard_poll(&guard);
    }
}

/// How many signals it holds, if the window of this second has been judged; else zero.
uint32_t fg_timed_judged(int32_t second) {
    const fg_detector_t *detector = &guard.detector;
    return detector->judge.evidence_us == second * INT64_C(1000000) ? detector->monitor.track_count
                                                                    : 0U;
}
