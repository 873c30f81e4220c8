/// The u-blox messages that the guard needs, and those by which it asks for them.
#ifndef FG_MESSAGES_H
#define FG_MESSAGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/// Class and id.
enum {
    FG_ACK_NAK = 0x0500,
    FG_ACK_ACK = 0x0501,
    FG_CFG_PRT = 0x0600,
    FG_CFG_MSG = 0x0601,
    FG_CFG_RST = 0x0604,
    FG_CFG_RATE = 0x0608,
    FG_CFG_CFG = 0x0609,
    FG_CFG_VALSET = 0x068A,
    FG_CFG_VALGET = 0x068B,
    FG_MON_COMMS = 0x0A36
};

enum { FG_UBX_HEADER_BYTES = 6, FG_UBX_OVERHEAD_BYTES = 8, FG_MESSAGE_COUNT = 8 };

typedef struct {
    uint32_t first_key;     ///< CFG-MSGOUT's for I2C. The other ports' follow it.
    uint16_t kind;          ///< Class and id.
    uint16_t size_bytes;    ///< Of the frame, under a full sky.
    uint16_t m8_size_bytes; ///< The same from a receiver that has fewer signals, and no keys.
    bool stand_in;          ///< Needed only from a receiver that lacks the message before it.
} fg_message_t;

/// Most valuable first.
extern const fg_message_t fg_messages[FG_MESSAGE_COUNT];

/// FG_MESSAGE_COUNT if it is none of them.
size_t fg_message_index(uint32_t kind);

/// From a class and the id behind it.
static inline uint16_t fg_kind(const uint8_t *at) { return (uint16_t)(at[0] << 8U | at[1]); }

/// Little-endian, of up to four bytes.
uint32_t fg_get(const uint8_t *at, size_t size);
void fg_set(uint8_t *at, size_t size, uint32_t value);

/// Writes a frame's header and checksum around the payload that is in place. Returns its size.
size_t fg_seal(uint8_t *frame, uint32_t kind, size_t payload_bytes);

#endif
