/// The guard: it sits on the line between a u-blox receiver and an autopilot.
///
/// Bytes are forwarded in the interrupts, which need nothing of the main loop and never wait for
/// it. The main loop gets a copy of each, and runs the detector, the set-up and MAVLink.
#ifndef FG_GUARD_H
#define FG_GUARD_H

#include "fg_baud.h"
#include "fg_board.h"
#include "fg_denial.h"
#include "fg_flags.h"
#include "fg_setup.h"

enum {
    /// The fastest line fills this in 5.5 ms, and the longest turn of the main loop takes 2 to 4.
    FG_COPY_BYTES = 512,
    FG_COMMAND_BYTES = 1029,      ///< The longest RTCM frame.
    FG_TAPS_BYTES = 64 + 76 * 24, ///< A frame of correlator taps with 24 channels.
    FG_LINE_ERROR = 1,            ///< Bits of fg_guard_receive()'s `errors`.
    FG_LINE_OVERRUN = 2
};

typedef struct {
    uint32_t alarms; ///< The reasons of an alarm that is latched; else zero.
    uint32_t baud;
    uint8_t ours[FG_MESSAGE_COUNT];
    uint8_t port;
    uint8_t fault; ///< fg_fault_t.
    uint8_t denying;
    uint8_t armed;
    uint32_t check;
} fg_latch_t;

/// What outlasts a reset. The board keeps it in RAM that start-up leaves alone, and zeroes it at
/// power-on. Of the two copies, a reset can interrupt the writing of only one.
typedef struct {
    fg_latch_t copies[2];
} fg_memory_t;

typedef struct {
    fg_ring_t copy;
    fg_line_t line;
    volatile uint32_t errors;
    uint32_t bytes;
    uint8_t storage[FG_COPY_BYTES];
} fg_input_t;

/// Private.
typedef struct {
    volatile uint32_t now_ms;
    volatile uint32_t overruns;
    volatile uint32_t stalled_ms;
    volatile bool denying;
    bool deny_gnss;
    bool detecting;
    bool has_vehicle;
    uint32_t tick_ms;
    uint32_t beat_ms;
    uint32_t beats;
    uint32_t counted_errors;
    fg_memory_t *memory;
    fg_latch_t latch;
    fg_verdict_t verdict;
    fg_denial_t denial;
    fg_baud_t baud;
    fg_setup_t setup;
    fg_ring_t uplink;
    fg_input_t inputs[FG_PORT_COUNT];
    fg_mavlink_t mavlink;
    fg_relay_t relay;
    fg_detector_t detector;
    uint8_t uplink_storage[256];
    uint8_t receiver_storage[FG_LINE_BYTES];
    uint8_t command_storage[FG_COMMAND_BYTES];
    uint8_t taps_storage[FG_TAPS_BYTES];
} fg_guard_t;

/// Call it before interrupts are enabled, on a guard that is all zeros. `fault` is what caused
/// this reset. It sets the baud rate of the receiver's and the autopilot's ports.
void fg_guard_init(fg_guard_t *self, fg_memory_t *memory, fg_fault_t fault, bool deny_gnss);

/// Runs the model's self-test and starts the detector, while bytes are already being forwarded.
void fg_guard_start(fg_guard_t *self);

/// One turn of the main loop. It may leave bytes to be sent on any port.
void fg_guard_poll(fg_guard_t *self);

// The rest are for interrupts, which must not interrupt one another.

/// A byte that has come on one port may be ready to go on another.
void fg_guard_receive(fg_guard_t *self, fg_port_t port, uint8_t byte, uint32_t errors);

bool fg_guard_can_transmit(const fg_guard_t *self, fg_port_t port);

/// Needs fg_guard_can_transmit().
uint8_t fg_guard_transmit(fg_guard_t *self, fg_port_t port);

/// Once a millisecond. False if the main loop has hung: the board must then reset.
bool fg_guard_tick(fg_guard_t *self);

#endif
