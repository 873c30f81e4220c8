// libFuzzer's entry to the guard, and through it to the decoder and the core.
//
// The input is a script. Each step is a byte for its kind and port, a count, two bytes of size, and
// that many bytes. Frames get a good checksum, which the fuzzer would rarely find by itself.
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"

#define MOST_BYTES 60000U
#define MOST_NS UINT64_C(12000000000)
#define MILLISECOND_NS 1000000U

enum { BYTES, FRAME, RAW_FRAME, WAIT, ANSWER, RESET, BUSY, DECODE };

static uint8_t frame[FG_MAX_FRAME_BYTES];
static uint8_t given[MOST_BYTES];
static size_t total_bytes, given_bytes, matched_bytes;
static bool may_differ;
static uint16_t request;

/// Unless it has cause to edit, the guard only ever leaves bytes out.
void board_sent(fg_port_t port, uint8_t byte) {
    for (size_t i = 0U; i < FG_MESSAGE_COUNT; i++) {
        may_differ = may_differ || guard.relay.ours[i] != 0U;
    }
    may_differ = may_differ || guard.denying;
    if (port == FG_PORT_AUTOPILOT && !may_differ) {
        while (matched_bytes < given_bytes && given[matched_bytes] != byte) {
            matched_bytes++;
        }
        assert(matched_bytes++ < given_bytes);
    }
    request = guard.setup.asked;
}

static void send(fg_port_t port, const uint8_t *data, size_t size, uint32_t baud) {
    may_differ = may_differ || (port == FG_PORT_RECEIVER && baud != 0U);
    for (size_t i = 0U; i < size && total_bytes < MOST_BYTES; i++, total_bytes++) {
        board_send(port, data[i], baud);
        if (port == FG_PORT_RECEIVER) {
            given[given_bytes++] = data[i];
        }
    }
}

/// In a block of its own size, so that reading past its end is caught.
static void decode(size_t size) {
    uint8_t *exact = malloc(size);
    memcpy(exact, frame, size);
    if (guard.detecting) {
        fg_detector_take_frame(&guard.detector, exact, guard.now_ms);
    }
    free(exact);
}

/// As the host reads a file.
static void read_stream(const uint8_t *data, size_t size, bool last) {
    static fg_signal_t signals[FG_UBX_MAX_SIGNALS];
    fg_ubx_t ubx = {0};
    fg_report_t report;
    fg_sentence_t sentence;
    fg_ubx_batch_t batch = {&report, signals, &sentence, 1U, FG_UBX_MAX_SIGNALS, 0U, 0U, 0U};
    for (size_t used = 1U; used > 0U; data += used, size -= used) {
        used = fg_ubx_read(&ubx, data, size, last, &batch);
    }
}

/// Class, id and payload. Repeats are a second apart, so that baselines get to mature.
static void send_frames(uint32_t step, fg_port_t port, uint32_t count, const uint8_t *data,
                        size_t size) {
    uint8_t *payload = frame + FG_UBX_HEADER_BYTES;
    memcpy(payload, data + 2, size - 2U);
    for (uint32_t i = 0U; i <= count % 128U; i++) {
        const size_t length = fg_seal(frame, fg_kind(data), size - 2U);
        if (step == FRAME) {
            send(port, frame, length, 0U);
        } else {
            decode(length);
        }
        if (step == RAW_FRAME) {
            double week_s;
            memcpy(&week_s, payload, sizeof week_s);
            week_s += 1.0;
            memcpy(payload, &week_s, sizeof week_s);
        } else {
            fg_set(payload, 4U, fg_get(payload, 4U) + (count < 128U ? 1000U : 20U));
        }
    }
}

/// Replies to the guard's latest request, of the right kind but with the fuzzer's content.
static void answer(const uint8_t *data, size_t size, bool refuse) {
    const uint8_t subject[] = {(uint8_t)(request >> 8U), (uint8_t)request};
    memcpy(frame + FG_UBX_HEADER_BYTES, data, size);
    send(FG_PORT_RECEIVER, frame, fg_seal(frame, request, size), 0U);
    memcpy(frame + FG_UBX_HEADER_BYTES, subject, 2U);
    send(FG_PORT_RECEIVER, frame, fg_seal(frame, refuse ? FG_ACK_NAK : FG_ACK_ACK, 2U), 0U);
    board_run(25U * MILLISECOND_NS);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_stream(data, size, size % 2U == 0U);
    total_bytes = given_bytes = matched_bytes = 0U;
    may_differ = false;
    request = 0U;
    board.now_ns = 0U;
    board.deny_gnss = true;
    board_reset(POWER_CYCLE);
    while (size >= 4U && board.now_ns < MOST_NS) {
        const uint32_t step = data[0] % 8U;
        const fg_port_t port = (fg_port_t)(data[0] / 8U % FG_PORT_COUNT);
        const uint32_t count = data[1];
        size_t length = fg_get(data + 2, 2U) % (FG_MAX_FRAME_BYTES - FG_UBX_OVERHEAD_BYTES);
        length = length < size - 4U ? length : size - 4U;
        data += 4;
        if (step == BYTES) {
            send(port, data, length, count > 200U ? 9600U : 0U);
        } else if (step == WAIT) {
            board_run((uint64_t)count * 10U * MILLISECOND_NS);
        } else if (step == ANSWER) {
            answer(data, length, count > 200U);
        } else if (step == RESET) {
            board_reset(count % 4U);
        } else if (step == BUSY) {
            board.turn_ns = (uint64_t)count * 2U * MILLISECOND_NS;
        } else if (length >= 2U) {
            send_frames(step, port, count, data, length);
        }
        board_run(MILLISECOND_NS);
        data += length;
        size -= 4U + length;
    }
    board_run(100U * MILLISECOND_NS);
    return 0;
}
