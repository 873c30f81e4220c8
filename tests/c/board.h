/// The guard on a simulated board, with a simulated clock and USARTs that take their time.
#ifndef BOARD_H
#define BOARD_H

#include "fg_guard.h"

enum { POWER_CYCLE = 9 }; ///< For board_reset(), beside the values of fg_fault_t.

typedef struct {
    uint64_t now_ns;
    uint64_t turn_ns; ///< How long each turn of the main loop keeps it busy.
    uint32_t bauds[FG_PORT_COUNT];
    uint32_t resets;
    bool deny_gnss;
    bool alarm;
    bool led;
} board_t;

extern board_t board;
extern fg_guard_t guard;

void board_reset(uint32_t cause);

/// Queues a byte that is sent to the guard at `baud`; zero is whatever rate the port has.
void board_send(fg_port_t port, uint8_t byte, uint32_t baud);

void board_run(uint64_t duration_ns);

/// The user of the board defines this. It is called as each byte's stop bit ends.
void board_sent(fg_port_t port, uint8_t byte);

#endif
