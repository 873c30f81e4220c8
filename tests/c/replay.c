// Runs the core on standard input, for tests under sanitizers. Prints each window's state.
//   replay bytes    a receiver's stream
//   replay records  each fg_report_t followed by its signals
//   replay math     prints the integer helpers' results for each number read
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fg_math.h"
#include "fg_monitor.h"
#include "fg_timeline.h"
#include "fg_ubx.h"
#include "fg_verdict.h"

static fg_timeline_t timeline;
static fg_monitor_t monitor;
static fg_judge_t judge;
static fg_signal_t signals[FG_UBX_MAX_SIGNALS];

static void judge_window(void) {
    fg_features_t features;
    fg_evidence_t evidence;
    if (fg_monitor_due(&monitor)) {
        fg_monitor_close(&monitor, (fg_baselines_t)judge.verdict.baselines, &features);
        fg_check(&features, &evidence);
        fg_judge_weigh(&judge, &evidence);
        printf("%" PRId64 " %d", features.t_us, judge.verdict.state);
        for (int i = 0; i < FG_FEATURE_COUNT; i++) {
            printf(" %d", features.values[i]);
        }
        printf("\n");
    }
}

static void observe(fg_report_t *report) {
    fg_timeline_place(&timeline, report, 1U, FG_NO_HOST_TIME);
    while (fg_monitor_observe(&monitor, report, 1U, signals) == 0U) {
        judge_window();
    }
}

static void read_bytes(void) {
    static uint8_t data[1 << 24];
    const size_t size = fread(data, 1U, sizeof data, stdin);
    uint8_t *exact = malloc(size + (size == 0U)); // So that reading past the end is caught.
    fg_ubx_t ubx = {0};
    fg_report_t report;
    memcpy(exact, data, size);
    for (size_t used = 0U; used < size;) {
        fg_ubx_batch_t batch = {&report, signals, NULL, 1U, FG_UBX_MAX_SIGNALS, 0U, 0U, 0U};
        used += fg_ubx_read(&ubx, exact + used, size - used, true, &batch);
        if (batch.report_count > 0U) {
            observe(&report);
        }
    }
    free(exact);
}

static void read_records(void) {
    fg_report_t report;
    while (fread(&report, sizeof report, 1U, stdin) == 1U &&
           fread(signals, sizeof *signals, report.signal_count, stdin) == report.signal_count) {
        observe(&report);
    }
}

static void print_math(void) {
    int16_t values[255];
    int32_t count = 0;
    uint32_t number;
    while (count < 255 && scanf("%" SCNu32, &number) == 1) {
        values[count++] = (int16_t)((int32_t)(number & 0xFFFFU) - 32768);
        printf("%d %u %u %d %d\n", fg_db_q8(number), fg_sqrt(number), fg_power_q8(values[count - 1]),
               fg_median(values, count), fg_middle(values, count));
    }
}

int main(int count, char **arguments) {
    const char mode = count > 1 ? arguments[1][0] : 'b';
    fg_timeline_init(&timeline);
    fg_monitor_init(&monitor);
    fg_judge_init(&judge);
    (mode == 'b' ? read_bytes : mode == 'r' ? read_records : print_math)();
    fg_monitor_end_stream(&monitor);
    judge_window();
    return 0;
}
