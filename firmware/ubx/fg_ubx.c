// Offsets and meanings are those of u-blox's interface descriptions.
#include "fg_ubx.h"

#include <string.h>

#include "fg_math.h"

#define WEEK_MS 604800000U
#define NO_BAND 0xFFU
#define UNKNOWN_SLOT 255U
#define GLONASS_CHANNELS 14U

typedef struct {
    const uint8_t *bytes;
    size_t size;
    fg_report_t *report;
    fg_signal_t *signals;
    size_t capacity;
} message_t;

static uint32_t u16(const uint8_t *at) { return at[0] | (uint32_t)at[1] << 8U; }
static uint32_t u32(const uint8_t *at) { return u16(at) | u16(at + 2) << 16U; }
static int32_t i32(const uint8_t *at) { return fg_wrapped_difference(u32(at), 0U); }
static int16_t i16(const uint8_t *at) { return (int16_t)((int32_t)(u16(at) ^ 0x8000U) - 0x8000); }
static int64_t i64(const uint8_t *at) { return i32(at + 4) * (INT64_C(1) << 32) + u32(at); }
static int32_t i8(uint8_t byte) { return byte < 128U ? byte : (int32_t)byte - 256; }

/// mantissa * 2^exponent, truncated; false from 2^bits up, which takes in NaN and infinity.
static bool scale(uint64_t mantissa, int32_t exponent, bool negative, uint32_t bits, int64_t *out) {
    if (exponent > 0) {
        return false;
    }
    const uint64_t size = exponent < -63 ? 0U : mantissa >> (uint32_t)-exponent;
    if ((size >> bits) != 0U) {
        return false;
    }
    *out = negative ? -(int64_t)size : (int64_t)size;
    return true;
}

/// An IEEE double times 2^shift, without floating point. Inline, its shifts become constants.
static inline bool f64(const uint8_t *at, int32_t shift, uint32_t bits, int64_t *out) {
    const uint32_t high = u32(at + 4);
    const uint64_t mantissa = (uint64_t)((high & 0xFFFFFU) | 0x100000U) << 32U | u32(at);
    return scale(mantissa, (int32_t)((high >> 20U) & 0x7FFU) - 1075 + shift, high >> 31U != 0U,
                 bits, out);
}

static bool f32(const uint8_t *at, int32_t shift, uint32_t bits, int64_t *out) {
    const uint32_t word = u32(at);
    const uint64_t mantissa = (uint64_t)((word & 0x7FFFFFU) | 0x800000U) << 29U;
    return scale(mantissa, (int32_t)((word >> 23U) & 0xFFU) - 179 + shift, word >> 31U != 0U, bits,
                 out);
}

// Wavelengths in mm as q16, from carrier frequencies in kHz.
#define WAVE(khz) (uint32_t)((UINT64_C(299792458) * 65536U + (khz) / 2U) / (khz))
#define GLONASS(first_khz, step_half_khz)                                                          \
    {CHANNEL(first_khz, step_half_khz, 0U),  CHANNEL(first_khz, step_half_khz, 1U),                \
     CHANNEL(first_khz, step_half_khz, 2U),  CHANNEL(first_khz, step_half_khz, 3U),                \
     CHANNEL(first_khz, step_half_khz, 4U),  CHANNEL(first_khz, step_half_khz, 5U),                \
     CHANNEL(first_khz, step_half_khz, 6U),  CHANNEL(first_khz, step_half_khz, 7U),                \
     CHANNEL(first_khz, step_half_khz, 8U),  CHANNEL(first_khz, step_half_khz, 9U),                \
     CHANNEL(first_khz, step_half_khz, 10U), CHANNEL(first_khz, step_half_khz, 11U),               \
     CHANNEL(first_khz, step_half_khz, 12U), CHANNEL(first_khz, step_half_khz, 13U)}
#define CHANNEL(centre_khz, step_half_khz, index)                                                  \
    (uint32_t)(UINT64_C(299792458) * 131072U /                                                     \
               (2U * (centre_khz) + (index) * (step_half_khz) - 7U * (step_half_khz)))

/// Zero if unknown.
static uint32_t wavelength_mm_q16(const fg_signal_t *signal, uint32_t channel) {
    static const uint32_t glonass[2][GLONASS_CHANNELS] = {GLONASS(1602000U, 1125U),
                                                          GLONASS(1246000U, 875U)};
    const bool beidou = signal->system == FG_SYSTEM_BEIDOU;
    if (signal->system == FG_SYSTEM_GLONASS) {
        return channel < GLONASS_CHANNELS ? glonass[signal->band == FG_BAND_L2][channel] : 0U;
    }
    switch (signal->band) {
    case FG_BAND_L1:
        return beidou ? WAVE(1561098U) : WAVE(1575420U);
    case FG_BAND_L1C:
        return WAVE(1575420U);
    case FG_BAND_L2:
        return beidou || signal->system == FG_SYSTEM_GALILEO ? WAVE(1207140U) : WAVE(1227600U);
    case FG_BAND_L5:
        return WAVE(1176450U);
    default:
        return beidou ? WAVE(1268520U) : WAVE(1278750U);
    }
}

static uint8_t band_of(uint32_t system, uint32_t signal_id) {
    // One digit for each sigId: an fg_band_t, or a dash.
    static const char bands[FG_SYSTEM_COUNT][14] = {
        "0--22-33-----", "0------------", "00-3322-444--", "002241133-4--",
        "-------------", "01--22--33--0", "0-2----------", "3------------"};
    if (system >= FG_SYSTEM_COUNT || signal_id >= 13U || bands[system][signal_id] == '-') {
        return NO_BAND;
    }
    return (uint8_t)(bands[system][signal_id] - '0');
}

/// Names the next of the signals that lists() cleared; NULL for an unknown kind, or with no room.
static fg_signal_t *add_signal(const message_t *message, uint32_t system, uint32_t satellite,
                               uint32_t signal_id, uint32_t cn0_dbhz) {
    const uint8_t band = band_of(system, signal_id);
    if (band == NO_BAND || satellite == 0U || satellite == UNKNOWN_SLOT ||
        message->report->signal_count >= message->capacity) {
        return NULL;
    }
    fg_signal_t *signal = &message->signals[message->report->signal_count++];
    signal->system = (uint8_t)system;
    signal->satellite = (uint8_t)satellite;
    signal->band = band;
    if (cn0_dbhz > 0U) {
        signal->present = FG_SIGNAL_CN0;
        signal->cn0_dbhz_q8 = (uint16_t)(cn0_dbhz * 256U);
    }
    return signal;
}

/// The older messages number every system's satellites in one series.
static fg_signal_t *add_numbered(const message_t *message, uint32_t number, uint32_t cn0_dbhz) {
    static const struct {
        uint8_t first, last, system, first_satellite;
    } series[] = {{1U, 32U, FG_SYSTEM_GPS, 1U},       {33U, 64U, FG_SYSTEM_BEIDOU, 6U},
                  {65U, 96U, FG_SYSTEM_GLONASS, 1U},  {120U, 158U, FG_SYSTEM_SBAS, 120U},
                  {159U, 163U, FG_SYSTEM_BEIDOU, 1U}, {193U, 202U, FG_SYSTEM_QZSS, 1U},
                  {211U, 246U, FG_SYSTEM_GALILEO, 1U}};
    for (size_t i = 0U; i < sizeof series / sizeof series[0]; i++) {
        if (number >= series[i].first && number <= series[i].last) {
            return add_signal(message, series[i].system,
                              number - series[i].first + series[i].first_satellite, 0U, cn0_dbhz);
        }
    }
    return NULL;
}

static uint8_t turn_q8(const uint8_t *degrees) {
    return (uint8_t)((u16(degrees) * 182U + 128U) >> 8U);
}

static void set_elevation(fg_signal_t *signal, uint8_t byte, const uint8_t *azimuth) {
    // Without an orbit the elevation is out of range, or zero along with the azimuth.
    if (signal != NULL && fg_abs(i8(byte)) <= 90 && (byte != 0U || u16(azimuth) != 0U)) {
        signal->present |= FG_SIGNAL_ELEVATION;
        signal->elevation_deg = (int8_t)i8(byte);
        signal->azimuth_q8 = turn_q8(azimuth);
    }
}

/// `range` and `carrier` are NULL where the receiver marks them invalid.
static void set_ranges(fg_signal_t *signal, const uint8_t *range, const uint8_t *carrier,
                       const uint8_t *doppler, uint32_t channel) {
    const int64_t wave_mm_q16 = wavelength_mm_q16(signal, channel);
    int64_t value;
    if (range != NULL && f64(range, 10, 42U, &value) && value != 0) {
        signal->present |= FG_SIGNAL_RANGE;
        signal->range_mm = value * 1000 / 1024;
    }
    if (wave_mm_q16 != 0 && carrier != NULL && f64(carrier, 6, 38U, &value) && value != 0) {
        signal->present |= FG_SIGNAL_CARRIER;
        signal->carrier_mm = value * wave_mm_q16 / (INT64_C(1) << 22);
    }
    if (wave_mm_q16 != 0 && f32(doppler, 8, 27U, &value)) {
        signal->present |= FG_SIGNAL_RANGE_RATE;
        signal->range_rate_mm_s = (int32_t)(-value * wave_mm_q16 / (INT64_C(1) << 24));
    }
}

/// Whether the message is a header and the number of records that its byte `count_at` gives.
static bool holds(const message_t *message, size_t header, size_t count_at, size_t record) {
    return message->size >= header && message->size == header + record * message->bytes[count_at];
}

/// The same for records of signals, whose room it clears: at once, that takes half as long.
static bool lists(const message_t *message, size_t header, size_t count_at, size_t record) {
    if (!holds(message, header, count_at, record)) {
        return false;
    }
    const size_t listed = message->bytes[count_at];
    const size_t count = listed < message->capacity ? listed : message->capacity;
    memset(message->signals, 0, count * sizeof *message->signals);
    return true;
}

static bool stamp(const message_t *message, fg_stamp_t clock) {
    const uint32_t week_ms = u32(message->bytes);
    message->report->stamp = (uint8_t)clock;
    message->report->t_us = (int64_t)week_ms * 1000;
    return week_ms <= WEEK_MS;
}

static void set_fix(fg_report_t *report, uint8_t type, uint8_t flags) {
    // No fix, dead reckoning, 2D, 3D, 3D with dead reckoning, time only.
    static const uint8_t types[] = {FG_FIX_NONE, FG_FIX_NONE, FG_FIX_2D,
                                    FG_FIX_3D,   FG_FIX_3D,   FG_FIX_HELD};
    report->present |= FG_REPORT_FIX_TYPE;
    report->fix_type =
        type < sizeof types && (flags & 1U) != 0U ? types[type] : (uint8_t)FG_FIX_NONE;
}

static void set_solution(fg_report_t *report, uint16_t frame, uint8_t satellites) {
    report->present |= FG_REPORT_SATELLITES;
    report->satellites = satellites;
    if (report->fix_type != FG_FIX_NONE) {
        report->present |= (uint16_t)(frame | FG_REPORT_VELOCITY | FG_REPORT_ACCURACY);
    }
}

static bool nav_pvt(const message_t *message) {
    const uint8_t *at = message->bytes;
    fg_report_t *report = message->report;
    if (message->size < 84U) {
        return false;
    }
    set_fix(report, at[20], at[21]);
    set_solution(report, FG_REPORT_GEODETIC, at[23]);
    report->position[0] = i32(at + 28);
    report->position[1] = i32(at + 24);
    report->accuracy_mm = u32(at + 40);
    report->velocity_mm_s[0] = i32(at + 48);
    report->velocity_mm_s[1] = i32(at + 52);
    return stamp(message, FG_STAMP_NAVIGATION);
}

static bool nav_sol(const message_t *message) {
    const uint8_t *at = message->bytes;
    fg_report_t *report = message->report;
    if (message->size < 52U) {
        return false;
    }
    set_fix(report, at[10], at[11]);
    set_solution(report, FG_REPORT_ECEF, at[47]);
    for (size_t axis = 0U; axis < 3U; axis++) {
        report->position[axis] = i32(at + 12U + 4U * axis);
        report->velocity_mm_s[axis] = fg_limit(i32(at + 28U + 4U * axis), INT32_MAX / 10) * 10;
    }
    report->accuracy_mm = u32(at + 24) < UINT32_MAX / 10U ? u32(at + 24) * 10U : UINT32_MAX;
    return stamp(message, FG_STAMP_NAVIGATION);
}

/// u-blox counts its states from "unknown": 1 is clear, 2 a warning, 3 critical.
static void set_flag(fg_report_t *report, uint16_t which, uint32_t state) {
    if (state >= 1U && state <= 3U) {
        report->present |= which;
        *(which == FG_REPORT_JAMMING ? &report->jamming : &report->spoofing) =
            (uint8_t)(state - 1U);
    }
}

static bool nav_status(fg_ubx_t *self, const message_t *message) {
    const uint8_t *at = message->bytes;
    if (message->size < 16U) {
        return false;
    }
    set_fix(message->report, at[4], at[5]);
    set_flag(message->report, FG_REPORT_SPOOFING, (at[7] >> 3U) & 3U);
    if (u32(at + 12) < self->uptime_ms) {
        message->report->present |= FG_REPORT_CLOCK_RESET | FG_REPORT_TIME_BREAK;
    }
    self->uptime_ms = u32(at + 12);
    return stamp(message, FG_STAMP_NAVIGATION);
}

static bool nav_clock(const message_t *message) {
    fg_report_t *report = message->report;
    if (message->size < 20U) {
        return false;
    }
    report->present = FG_REPORT_CLOCK;
    report->clock_bias_ns = i32(message->bytes + 4);
    report->clock_drift_ns_s = i32(message->bytes + 8);
    report->clock_accuracy_ns = u32(message->bytes + 12);
    return stamp(message, FG_STAMP_NAVIGATION);
}

static bool nav_sat(const message_t *message) {
    if (!lists(message, 8U, 5U, 12U)) {
        return false;
    }
    for (const uint8_t *at = message->bytes + 8; at < message->bytes + message->size; at += 12) {
        set_elevation(add_signal(message, at[0], at[1], 0U, at[2]), at[3], at + 4);
    }
    return stamp(message, FG_STAMP_NAVIGATION);
}

static bool nav_svinfo(const message_t *message) {
    if (!lists(message, 8U, 4U, 12U)) {
        return false;
    }
    for (const uint8_t *at = message->bytes + 8; at < message->bytes + message->size; at += 12) {
        set_elevation(add_numbered(message, at[1], at[4]), at[5], at + 6);
    }
    return stamp(message, FG_STAMP_NAVIGATION);
}

static bool nav_sig(const message_t *message) {
    if (!lists(message, 8U, 5U, 16U)) {
        return false;
    }
    for (const uint8_t *at = message->bytes + 8; at < message->bytes + message->size; at += 16) {
        (void)add_signal(message, at[0], at[1], at[2], at[6]);
    }
    return stamp(message, FG_STAMP_NAVIGATION);
}

static bool rxm_rawx(const message_t *message) {
    fg_report_t *report = message->report;
    int64_t week_s_q20;
    if (!lists(message, 16U, 11U, 32U) || !f64(message->bytes, 20, 40U, &week_s_q20) ||
        week_s_q20 < 0) {
        return false;
    }
    report->stamp = FG_STAMP_MEASUREMENT;
    report->t_us = (week_s_q20 * 15625 + 16383) / 16384;
    report->present = (message->bytes[12] & 2U) != 0U ? FG_REPORT_CLOCK_RESET : 0U;
    for (const uint8_t *at = message->bytes + 16; at < message->bytes + message->size; at += 32) {
        fg_signal_t *signal = add_signal(message, at[20], at[21], at[22], at[26]);
        if (signal != NULL) {
            set_ranges(signal, (at[30] & 1U) != 0U ? at : NULL, (at[30] & 2U) != 0U ? at + 8 : NULL,
                       at + 16, at[23]);
            signal->lock_ms = (uint16_t)u16(at + 24);
        }
    }
    return true;
}

static bool rxm_raw(const message_t *message) {
    if (!lists(message, 8U, 6U, 24U)) {
        return false;
    }
    for (const uint8_t *at = message->bytes + 8; at < message->bytes + message->size; at += 24) {
        fg_signal_t *signal = add_numbered(message, at[20], (uint32_t)fg_max(i8(at[22]), 0));
        const int32_t quality = i8(at[21]); // From 4 the range is good, from 6 the carrier too.
        if (signal != NULL && quality >= 4) {
            set_ranges(signal, at + 8, quality >= 6 ? at : NULL, at + 16, GLONASS_CHANNELS);
            signal->lock_ms = (at[23] & 1U) != 0U ? 0U : FG_LOCK_HELD_MS;
        }
    }
    return stamp(message, FG_STAMP_MEASUREMENT);
}

static void set_agc(fg_report_t *report, const uint8_t *noise) {
    report->present |= FG_REPORT_AGC;
    report->noise = (uint16_t)u16(noise);
    report->agc = (uint16_t)u16(noise + 2);
}

static bool mon_hw(const message_t *message) {
    if (message->size < 24U) {
        return false;
    }
    set_agc(message->report, message->bytes + 16);
    set_flag(message->report, FG_REPORT_JAMMING, (message->bytes[22] >> 2U) & 3U);
    return true;
}

static bool mon_rf(const message_t *message) {
    if (!holds(message, 4U, 1U, 24U)) {
        return false;
    }
    if (message->size > 4U) { // The first block is the primary band's.
        set_agc(message->report, message->bytes + 16);
        set_flag(message->report, FG_REPORT_JAMMING, message->bytes[5] & 3U);
    }
    return true;
}

static bool sec_sig(const message_t *message) {
    const uint8_t *at = message->bytes;
    if (message->size < 4U || (at[0] == 1U && message->size < 12U)) {
        return false;
    }
    // Each is an enable bit with the state above it. Version 2 packs both into one byte.
    const uint32_t jamming = at[0] == 1U ? at[4] : at[1];
    const uint32_t spoofing = at[0] == 1U ? at[8] : (uint32_t)at[1] >> 3U;
    set_flag(message->report, FG_REPORT_JAMMING, (jamming & 1U) * ((jamming >> 1U) & 3U));
    set_flag(message->report, FG_REPORT_SPOOFING, (spoofing & 1U) * ((spoofing >> 1U) & 7U));
    return true;
}

static void add_channel(const message_t *message, const uint8_t *at) {
    fg_signal_t *signal = add_signal(message, at[0], at[1], 0U, 0U);
    if (signal == NULL) {
        return;
    }
    // A reflection that is 450 m late, and so stands clear of the peak, has lost more than this.
    const bool second = i8(at[3]) >= -15;
    signal->search =
        at[3] == 0x80U ? FG_SEARCH_NONE : (second ? FG_SEARCH_TWO_PEAKS : FG_SEARCH_ONE_PEAK);
    signal->present = (uint8_t)((at[2] & 0x1FU) | FG_SIGNAL_SOFTWARE);
    signal->cn0_dbhz_q8 = (uint16_t)u16(at + 4);
    signal->lock_ms = (uint16_t)u16(at + 6);
    signal->range_mm = i64(at + 8);
    signal->carrier_mm = i64(at + 16);
    signal->range_rate_mm_s = i32(at + 24);
    signal->azimuth_q8 = turn_q8(at + 28);
    signal->elevation_deg = (int8_t)i8(at[30]);
    if ((at[2] & 0x20U) != 0U) {
        int16_t taps[2 * FG_TAPS];
        for (size_t i = 0U; i < 2U * FG_TAPS; i++) {
            taps[i] = i16(at + 32U + 2U * i);
        }
        fg_signal_set_taps(signal, taps);
    }
}

static bool epoch(fg_ubx_t *self, const message_t *message) {
    const uint8_t *at = message->bytes;
    fg_report_t *report = message->report;
    if (message->size > 4U) {
        self->epoch_version = at[4];
    }
    if (!lists(message, 56U, 5U, 76U) || at[4] != FG_UBX_EPOCH_VERSION) {
        return false;
    }
    if ((at[6] & 8U) != 0U) {
        set_fix(report, at[7] >= 4U ? 3U : 0U, 1U);
        set_solution(report, FG_REPORT_ECEF | FG_REPORT_CLOCK, at[7]);
        for (size_t axis = 0U; axis < 3U; axis++) {
            report->position[axis] = i32(at + 16U + 4U * axis);
            report->velocity_mm_s[axis] = i32(at + 28U + 4U * axis);
        }
        report->accuracy_mm = u32(at + 40);
        report->clock_accuracy_ns = report->accuracy_mm / 300U;
        report->clock_bias_ns = i32(at + 44);
        report->clock_drift_ns_s = i32(at + 48);
    }
    report->present |= (uint16_t)(((at[6] & 1U) != 0U ? FG_REPORT_POWER : 0) |
                                  ((at[6] & 2U) != 0U ? FG_REPORT_TIME_BREAK : 0) |
                                  ((at[6] & 4U) != 0U ? FG_REPORT_CLOCK_RESET : 0));
    report->power_db_q8 = i16(at + 8);
    for (at += 56; at < message->bytes + message->size; at += 76) {
        add_channel(message, at);
    }
    return stamp(message, FG_STAMP_SAMPLES);
}

bool fg_ubx_decode(fg_ubx_t *self, const uint8_t *frame, fg_report_t *report, fg_signal_t *signals,
                   size_t capacity) {
    const message_t message = {frame + 6, u16(frame + 4), report, signals, capacity};
    bool lists_signals = false;
    bool good;
    if (message.size == 0U) {
        return false; // A poll.
    }
    memset(report, 0, sizeof *report);
    switch ((uint32_t)frame[2] << 8U | frame[3]) {
        // clang-format off
    case 0x0103U: good = nav_status(self, &message); break;
    case 0x0106U: good = nav_sol(&message); break;
    case 0x0107U: good = nav_pvt(&message); break;
    case 0x0122U: good = nav_clock(&message); break;
    case 0x0130U: good = lists_signals = nav_svinfo(&message); break;
    case 0x0135U: good = lists_signals = nav_sat(&message); break;
    case 0x0143U: good = lists_signals = nav_sig(&message); break;
    case 0x0210U: good = lists_signals = rxm_raw(&message); break;
    case 0x0215U: good = lists_signals = rxm_rawx(&message); break;
    case 0x0A09U: good = mon_hw(&message); break;
    case 0x0A38U: good = mon_rf(&message); break;
    case 0x2709U: good = sec_sig(&message); break;
    case FG_UBX_EPOCH: good = lists_signals = epoch(self, &message); break;
    // clang-format on
    default:
        return false;
    }
    report->listed_systems = lists_signals ? UINT8_MAX : 0U;
    self->malformed += good ? 0U : 1U;
    return good;
}

size_t fg_ubx_read(fg_ubx_t *self, const uint8_t *data, size_t size, bool last,
                   fg_ubx_batch_t *batch) {
    size_t used = 0U;
    batch->report_count = 0U;
    batch->signal_count = 0U;
    batch->sentence_count = 0U;
    while (used < size && batch->report_count < batch->report_capacity &&
           batch->signal_count + FG_UBX_MAX_SIGNALS <= batch->signal_capacity) {
        fg_report_t *report = &batch->reports[batch->report_count];
        size_t length;
        const fg_frame_kind_t kind =
            fg_frame_next(&self->framer, data + used, size - used, last, &length);
        if (kind == FG_FRAME_INCOMPLETE) {
            break;
        }
        if (kind == FG_FRAME_UBX &&
            fg_ubx_decode(self, data + used, report, batch->signals + batch->signal_count,
                          FG_UBX_MAX_SIGNALS)) {
            report->first_signal = (uint32_t)batch->signal_count;
            batch->signal_count += report->signal_count;
            batch->report_count++;
        } else if (kind == FG_FRAME_NMEA && batch->sentences != NULL) {
            fg_sentence_t *sentence = &batch->sentences[batch->sentence_count++];
            sentence->offset = (uint32_t)used;
            sentence->length = (uint32_t)length;
            sentence->report = (uint32_t)batch->report_count++;
            memset(report, 0, sizeof *report);
        }
        used += length;
    }
    return used;
}
