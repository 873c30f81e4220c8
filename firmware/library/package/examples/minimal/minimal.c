// Judges the u-blox bytes on standard input:  minimal < flight.ubx
#include <stdio.h>

#include "fixguard.h"

static fg_detector_t detector;
static fg_line_t line;
static uint8_t storage[FG_LINE_BYTES];

static void print_changes(void) {
    static const char *const states[] = {"unknown", "trusted", "degraded", "suspect", "spoofed"};
    fg_verdict_t verdict;
    while (fg_detector_next_change(&detector, &verdict)) {
        printf("%ld ms: %s %s\n", (long)(verdict.t_us / 1000), states[verdict.state],
               fg_reason_text(verdict.reasons));
    }
}

int main(void) {
    const uint32_t now_ms = 0U; // A file needs no clock. In flight, pass your system's.
    uint8_t bytes[64];
    size_t size;
    if (!fg_detector_init(&detector)) {
        return 2;
    }
    fg_line_init(&line, storage, sizeof storage);
    while ((size = fread(bytes, 1U, sizeof bytes, stdin)) > 0U) {
        fg_detector_read(&detector, &line, bytes, size, now_ms);
        fg_detector_tick(&detector, &line, now_ms);
        print_changes();
    }
    fg_detector_tick(&detector, &line, now_ms + 4000U); // Silence ends the last second.
    print_changes();
    return detector.judge.verdict.state == FG_STATE_SPOOFED;
}
