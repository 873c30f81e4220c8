#include "fg_frame.h"

#define UBX_SYNC_1 0xB5U
#define UBX_SYNC_2 0x62U
#define RTCM_SYNC 0xD3U

enum { LINE_START, TEXT, COMMENT, BROKEN_SENTENCE, BROKEN_FRAME };

// Each matcher returns the frame's length, or one of these.
#define NO_MATCH ((size_t)0)
#define NEED_MORE SIZE_MAX

static size_t match_ubx(const uint8_t *data, size_t size) {
    if (size >= 2U && data[1] != UBX_SYNC_2) {
        return NO_MATCH;
    }
    if (size < 6U) {
        return NEED_MORE;
    }
    const size_t length = 8U + data[4] + 256U * (size_t)data[5];
    if (length > FG_MAX_FRAME_BYTES) {
        return NO_MATCH;
    }
    if (size < length) {
        return NEED_MORE;
    }
    uint32_t sum = 0U;
    uint32_t sum_of_sums = 0U;
    for (size_t i = 2U; i < length - 2U; i++) {
        sum += data[i];
        sum_of_sums += sum;
    }
    const bool good =
        (uint8_t)sum == data[length - 2U] && (uint8_t)sum_of_sums == data[length - 1U];
    return good ? length : NO_MATCH;
}

static size_t match_rtcm(const uint8_t *data, size_t size) {
    if (size >= 2U && data[1] > 3U) {
        return NO_MATCH;
    }
    if (size < 3U) {
        return NEED_MORE;
    }
    const size_t length = 6U + 256U * (size_t)data[1] + data[2];
    if (size < length) {
        return NEED_MORE;
    }
    uint32_t crc = 0U; // CRC-24Q, over the checksum too, leaves zero.
    for (size_t i = 0U; i < length; i++) {
        crc ^= (uint32_t)data[i] << 16U;
        for (uint32_t bit = 0U; bit < 8U; bit++) {
            crc = (crc << 1U) ^ ((crc >> 23U) * UINT32_C(0x1864CFB));
        }
    }
    return crc == 0U ? length : NO_MATCH;
}

static bool printable(uint8_t byte) { return byte >= 0x20U && byte < 0x7FU; }

/// 256 for anything that is not a hex digit, so that no checksum matches.
static uint32_t hex(uint8_t digit) {
    const uint32_t letter = ((uint32_t)digit | 0x20U) - 'a';
    if (digit >= '0' && digit <= '9') {
        return (uint32_t)digit - '0';
    }
    return letter < 6U ? letter + 10U : 256U;
}

static size_t match_nmea(const uint8_t *data, size_t size) {
    uint32_t sum = 0U;
    for (size_t i = 1U; i + 3U <= FG_MAX_SENTENCE_BYTES; i++) {
        if (i >= size || (data[i] == '*' && i + 3U > size)) {
            return NEED_MORE;
        }
        if (data[i] == '*') {
            return i > 3U && hex(data[i + 1U]) * 16U + hex(data[i + 2U]) == sum ? i + 3U : NO_MATCH;
        }
        if (!printable(data[i]) || data[i] == '$') {
            return NO_MATCH;
        }
        sum ^= data[i];
    }
    return NO_MATCH;
}

/// Decides whether a byte outside any frame is harmless text or damage.
static void skip(fg_framer_t *self, uint8_t byte) {
    const bool line_end = byte == '\n' || byte == '\r';
    const bool was_broken = self->context >= BROKEN_SENTENCE;
    if (line_end && self->context != BROKEN_FRAME) {
        self->context = LINE_START;
    } else if (self->context == COMMENT && byte >= '\t') {
        return; // Comments may hold any encoding.
    } else if (!printable(byte) && byte != '\t') {
        self->context = BROKEN_FRAME;
    } else if (!was_broken && byte == '$') {
        self->context = BROKEN_SENTENCE;
    } else if (self->context == LINE_START) {
        self->context = byte == '#' ? COMMENT : TEXT;
    }
    if (self->context >= BROKEN_SENTENCE) {
        self->damaged_bytes++;
        self->damaged_spans += was_broken ? 0U : 1U;
    }
}

fg_frame_kind_t fg_frame_next(fg_framer_t *self, const uint8_t *data, size_t size, bool last,
                              size_t *length) {
    fg_frame_kind_t kind = FG_FRAME_OTHER;
    uint64_t *counter = NULL;
    size_t matched = NO_MATCH;
    if (data[0] == UBX_SYNC_1) {
        kind = FG_FRAME_UBX;
        counter = &self->ubx_frames;
        matched = match_ubx(data, size);
    } else if (data[0] == '$' && self->context != COMMENT) {
        kind = FG_FRAME_NMEA;
        counter = &self->nmea_sentences;
        matched = match_nmea(data, size);
    } else if (data[0] == RTCM_SYNC) {
        kind = FG_FRAME_RTCM;
        counter = &self->rtcm_frames;
        matched = match_rtcm(data, size);
    }
    if (matched == NEED_MORE && !last) {
        *length = 0U;
        return FG_FRAME_INCOMPLETE;
    }
    if (matched == NO_MATCH || matched == NEED_MORE) {
        skip(self, data[0]);
        *length = 1U;
        return FG_FRAME_OTHER;
    }
    (*counter)++;
    self->context = TEXT;
    *length = matched;
    return kind;
}
