#include "fg_messages.h"

const fg_message_t fg_messages[FG_MESSAGE_COUNT] = {
    {0x20910006U, 0x0107U, 100U, 100U, false},                        // NAV-PVT
    {0x20910015U, 0x0135U, 16U + 12U * 56U, 16U + 12U * 36U, false},  // NAV-SAT
    {0x2091001AU, 0x0103U, 24U, 24U, false},                          // NAV-STATUS
    {0x20910065U, 0x0122U, 28U, 28U, false},                          // NAV-CLOCK
    {0x20910359U, 0x0A38U, 84U, 84U, false},                          // MON-RF
    {0x209101B4U, 0x0A09U, 76U, 76U, true},                           // MON-HW
    {0x20910634U, 0x2709U, 44U, 44U, false},                          // SEC-SIG
    {0x209102A4U, 0x0215U, 24U + 32U * 72U, 24U + 32U * 32U, false}}; // RXM-RAWX

size_t fg_message_index(uint32_t kind) {
    size_t index = 0U;
    while (index < FG_MESSAGE_COUNT && fg_messages[index].kind != kind) {
        index++;
    }
    return index;
}

uint32_t fg_get(const uint8_t *at, size_t size) {
    uint32_t value = 0U;
    while (size > 0U) {
        value = value << 8U | at[--size];
    }
    return value;
}

void fg_set(uint8_t *at, size_t size, uint32_t value) {
    for (size_t i = 0U; i < size; i++) {
        at[i] = (uint8_t)(value >> (8U * i));
    }
}

size_t fg_seal(uint8_t *frame, uint32_t kind, size_t payload_bytes) {
    uint8_t *sums = frame + FG_UBX_HEADER_BYTES + payload_bytes;
    fg_set(frame, 2U, 0x62B5U);
    frame[2] = (uint8_t)(kind >> 8U);
    frame[3] = (uint8_t)kind;
    fg_set(frame + 4, 2U, (uint32_t)payload_bytes);
    sums[0] = sums[1] = 0U;
    for (const uint8_t *at = frame + 2; at < sums; at++) {
        sums[0] = (uint8_t)(sums[0] + *at);
        sums[1] = (uint8_t)(sums[1] + sums[0]);
    }
    return FG_UBX_OVERHEAD_BYTES + payload_bytes;
}
