// The simulated board, driven over pipes. Each order is four words: a letter and three numbers.
//   S port baud size, then the bytes   sends them to the guard
//   T microseconds                     is how long each turn of the main loop takes
//   X cause deny_gnss                  resets the board
//   R microseconds                     runs it, and answers with records of four words:
//       port, microseconds, baud, byte           for each byte that it has sent
//       FG_PORT_COUNT, resets, baud, the pins    to end
#include <stdio.h>

#include "board.h"

static void record(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
    const uint32_t words[] = {a, b, c, d};
    fwrite(words, sizeof words, 1U, stdout);
}

void board_sent(fg_port_t port, uint8_t byte) {
    record(port, (uint32_t)(board.now_ns / 1000U), board.bauds[port], byte);
}

int main(void) {
    uint32_t order[4];
    while (fread(order, sizeof order, 1U, stdin) == 1U) {
        if (order[0] == 'S') {
            for (uint32_t i = 0U; i < order[3]; i++) {
                board_send((fg_port_t)order[1], (uint8_t)getchar(), order[2]);
            }
        } else if (order[0] == 'T') {
            board.turn_ns = order[1] * UINT64_C(1000);
        } else if (order[0] == 'X') {
            board.deny_gnss = order[2] != 0U;
            board_reset(order[1]);
        } else {
            board_run(order[1] * UINT64_C(1000));
            record(FG_PORT_COUNT, board.resets, board.bauds[FG_PORT_RECEIVER],
                   (board.alarm ? 1U : 0U) | (board.led ? 2U : 0U));
            fflush(stdout);
        }
    }
    return 0;
}
