/// What the guard asks of a board. In turn, a board calls the functions of fg_guard.h.
#ifndef FG_BOARD_H
#define FG_BOARD_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    FG_PORT_RECEIVER = 0,
    FG_PORT_AUTOPILOT = 1,
    FG_PORT_MAVLINK = 2, ///< Takes the frames of correlator taps too.
    FG_PORT_COUNT = 3
} fg_port_t;

/// Eight bits, no parity, one stop bit.
void fg_board_set_baud(fg_port_t port, uint32_t baud);

void fg_board_set_pins(bool alarm, bool led);

/// Keeps the interrupts out, for a few microseconds. Never nested.
void fg_board_lock(void);
void fg_board_unlock(void);

#endif
