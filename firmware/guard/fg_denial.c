#include "fg_denial.h"

#include <stddef.h>

#define NOWHERE 0xFFU
#define NAV_START 0xB56201U
#define MULTIPLE_SPOOFING_INDICATIONS 0x18U

// ArduPilot heeds the type of fix alone. PX4 lets the flags override it, and passes NAV-STATUS's
// spoofing state to its estimator.
struct fg_ubx_edit {
    uint8_t id;
    uint8_t least_payload_bytes;
    uint8_t fix_at; ///< Two bytes to be cleared: the type of fix and its flags, or flags alone.
    uint8_t spoofing_at;
};

static const struct fg_ubx_edit frames[] = {
    {0x07U, 84U, 20U, NOWHERE},  // NAV-PVT
    {0x03U, 16U, 4U, 7U},        // NAV-STATUS
    {0x06U, 52U, 10U, NOWHERE},  // NAV-SOL
    {0x3CU, 64U, 60U, NOWHERE},  // NAV-RELPOSNED, which gives a moving base's heading.
    {0x3CU, 40U, 36U, NOWHERE}}; // The same from an M8P.

struct fg_nmea_edit {
    uint32_t name;
    uint8_t status_field;
    char status;
    uint8_t mode_field; ///< Becomes N.
};

#define NAME(a, b, c) ((uint32_t)(a) << 16U | (uint32_t)(b) << 8U | (uint32_t)(c))
static const struct fg_nmea_edit sentences[] = {
    {NAME('G', 'G', 'A'), 6U, '0', NOWHERE}, {NAME('R', 'M', 'C'), 2U, 'V', 12U},
    {NAME('G', 'L', 'L'), 6U, 'V', 7U},      {NAME('G', 'S', 'A'), 2U, '1', NOWHERE},
    {NAME('G', 'N', 'S'), 6U, 'N', NOWHERE}, {NAME('V', 'T', 'G'), 9U, 'N', NOWHERE}};

static uint8_t edit_frame(fg_denial_t *self, uint8_t byte) {
    const uint32_t offset = self->offset++;
    uint8_t edited = byte;
    if (offset >= self->payload_bytes) {
        self->frame = offset == self->payload_bytes ? self->frame : NULL;
        return (uint8_t)(byte + self->sum_changes[offset - self->payload_bytes]);
    }
    if (offset - self->frame->fix_at < 2U) {
        edited = 0U;
    } else if (offset == self->frame->spoofing_at) {
        edited |= MULTIPLE_SPOOFING_INDICATIONS;
    }
    self->sum_changes[0] = (uint8_t)(self->sum_changes[0] + edited - byte);
    self->sum_changes[1] = (uint8_t)(self->sum_changes[1] + self->sum_changes[0]);
    return edited;
}

static uint8_t edit_digit(uint8_t digit, uint32_t change) {
    const uint32_t letter = ((uint32_t)digit | 0x20U) - 'a';
    const uint32_t value = letter < 6U ? letter + 10U : (uint32_t)digit - '0';
    return value < 16U ? (uint8_t)"0123456789ABCDEF"[value ^ (change & 15U)] : digit;
}

static uint8_t edit_sentence(fg_denial_t *self, uint8_t byte) {
    uint8_t edited = byte;
    if (byte <= '$' || byte > 'z') {
        self->sentence = NULL; // It was cut short.
    } else if (self->digits > 0U) {
        self->digits--;
        edited = edit_digit(byte, (uint32_t)self->parity_change >> (4U * self->digits));
        self->sentence = self->digits > 0U ? self->sentence : NULL;
    } else if (byte == '*') {
        self->digits = 2U;
    } else if (byte == ',') {
        self->field++;
    } else if (self->field == self->sentence->status_field) {
        edited = (uint8_t)self->sentence->status;
    } else if (self->field == self->sentence->mode_field) {
        edited = 'N';
    }
    self->parity_change ^= self->digits == 0U ? edited ^ byte : 0U;
    return edited;
}

static void start_frame(fg_denial_t *self, uint8_t id, uint8_t payload_bytes) {
    for (size_t i = 0U; i < sizeof frames / sizeof frames[0]; i++) {
        if (frames[i].id == id && payload_bytes >= frames[i].least_payload_bytes) {
            self->frame = &frames[i];
            self->payload_bytes = payload_bytes;
            self->offset = 0U;
            self->sum_changes[0] = self->sum_changes[1] = 0U;
            return;
        }
    }
}

static void start_sentence(fg_denial_t *self, uint32_t name) {
    for (size_t i = 0U; i < sizeof sentences / sizeof sentences[0]; i++) {
        if (sentences[i].name == name) {
            self->sentence = &sentences[i];
            self->field = 1U;
            self->parity_change = self->digits = 0U;
        }
    }
}

uint8_t fg_denial_edit(fg_denial_t *self, uint8_t byte, bool denying) {
    const uint64_t before = self->recent;
    uint8_t edited = self->sentence != NULL ? edit_sentence(self, byte) : byte;
    edited = self->frame != NULL ? edit_frame(self, edited) : edited;
    self->recent = before << 8U | byte;
    if (denying && byte == 0U && (before >> 16U & 0xFFFFFFU) == NAV_START) {
        start_frame(self, (uint8_t)(before >> 8U), (uint8_t)before);
    } else if (denying && byte == ',' && (uint8_t)(before >> 40U) == '$') {
        start_sentence(self, (uint32_t)before & 0xFFFFFFU);
    }
    return edited;
}
