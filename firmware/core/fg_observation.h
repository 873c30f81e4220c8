/// What a receiver tells the detector. Every reader, for files and live links, produces these two
/// records. A field means something only when its bit is set in `present`: absent is not zero.
#ifndef FG_OBSERVATION_H
#define FG_OBSERVATION_H

#include <stdint.h>

/// Numbered as u-blox numbers them; 4 was IMES and is unused.
typedef enum {
    FG_SYSTEM_GPS = 0,
    FG_SYSTEM_SBAS = 1,
    FG_SYSTEM_GALILEO = 2,
    FG_SYSTEM_BEIDOU = 3,
    FG_SYSTEM_QZSS = 5,
    FG_SYSTEM_GLONASS = 6,
    FG_SYSTEM_NAVIC = 7,
    FG_SYSTEM_COUNT = 8
} fg_system_t;

typedef enum {
    FG_BAND_L1 = 0,  ///< The primary signal: L1 C/A, E1, B1I, G1.
    FG_BAND_L1C = 1, ///< A second signal near L1: L1C, B1C, L1S.
    FG_BAND_L2 = 2,  ///< L2, E5b, B2I, G2.
    FG_BAND_L5 = 3,  ///< L5, E5a, B2a.
    FG_BAND_L6 = 4,  ///< E6, B3I.
    FG_BAND_COUNT = 5
} fg_band_t;

enum {
    FG_SIGNAL_CN0 = 0x01,
    FG_SIGNAL_ELEVATION = 0x02, ///< And `azimuth_q8`, which only signals with taps need.
    FG_SIGNAL_RANGE = 0x04,
    FG_SIGNAL_CARRIER = 0x08, ///< `carrier_mm` and `lock_ms`.
    FG_SIGNAL_RANGE_RATE = 0x10,
    FG_SIGNAL_CORRELATORS = 0x20, ///< `early`, `prompt`, `late` and `integration_ms`.
    /// From a software receiver, which has few channels and may have two oscillators.
    /// Correlators imply it.
    FG_SIGNAL_SOFTWARE = 0x40,
    FG_SIGNAL_TAPS = 0x80 ///< `shape_q12` and `search`.
};

/// How a correlation peak departs from a symmetric one of a single phase.
typedef enum {
    FG_SHAPE_TWIST = 0, ///< Late less early taps, in quadrature with the prompt.
    FG_SHAPE_SKEW = 1,  ///< The same in phase, less what a mere tracking error gives.
    FG_SHAPE_WIDTH = 2, ///< The outer taps of both sides, in phase.
    FG_SHAPE_COUNT = 3
} fg_shape_t;

/// The outcome of a search for another correlation peak of a satellite that is being tracked.
typedef enum { FG_SEARCH_NONE = 0, FG_SEARCH_ONE_PEAK = 1, FG_SEARCH_TWO_PEAKS = 2 } fg_search_t;

enum {
    FG_MAX_MAGNITUDE = 0xFFFFFF, ///< Larger correlator magnitudes saturate.
    FG_LOCK_HELD_MS = 0xFFFF,    ///< For sources that report slips but no lock time.
    FG_TAPS = 11                 ///< From one chip early to one chip late.
};

/// One signal of one satellite at one instant. A satellite that is listed but not tracked has an
/// elevation and no C/N0.
typedef struct {
    int64_t range_mm;        ///< Pseudorange. Whole milliseconds may be missing or may step.
    int64_t carrier_mm;      ///< Carrier phase; grows with range, from any start.
    int32_t range_rate_mm_s; ///< From Doppler; positive when the range grows.
    uint32_t early;          ///< |E|, |P|, |L| per millisecond of integration, in any one unit.
    uint32_t prompt;
    uint32_t late;
    uint16_t cn0_dbhz_q8; ///< 256 is 1 dB-Hz.
    uint16_t lock_ms;     ///< Time since the last carrier slip; saturates.
    uint8_t present;      ///< FG_SIGNAL_* bits.
    uint8_t system;       ///< fg_system_t.
    uint8_t satellite;    ///< PRN or slot within the system.
    uint8_t band;         ///< fg_band_t.
    uint8_t integration_ms;
    int8_t elevation_deg;
    int16_t shape_q12[FG_SHAPE_COUNT]; ///< As shares of the prompt.
    uint8_t search;                    ///< fg_search_t.
    uint8_t azimuth_q8;                ///< 256 is a whole turn, from north through east.
} fg_signal_t;

/// Sets a signal's correlator and shape fields from the I and Q of each tap, earliest first,
/// summed over one 20 ms data bit. Any unit will do that keeps the noise above a few counts.
void fg_signal_set_taps(fg_signal_t *self, const int16_t *taps);

typedef enum {
    FG_FIX_NONE = 0, ///< Dead reckoning too: it says nothing of GNSS.
    FG_FIX_2D = 1,
    FG_FIX_3D = 2,
    FG_FIX_HELD = 3 ///< A surveyed or typed-in position, as in a timing receiver or a base.
} fg_fix_type_t;

/// A receiver's own opinion of jamming or spoofing.
typedef enum { FG_FLAG_CLEAR = 0, FG_FLAG_WARNING = 1, FG_FLAG_CRITICAL = 2 } fg_flag_t;

/// Which clock stamped a report. fg_timeline_place() puts them all on one time line.
typedef enum {
    FG_STAMP_NONE = 0,        ///< Unstamped: belongs to the latest epoch.
    FG_STAMP_NAVIGATION = 1,  ///< Time of week of a solution.
    FG_STAMP_MEASUREMENT = 2, ///< Time of week on the receiver's own clock.
    FG_STAMP_UTC = 3,         ///< Time of day.
    FG_STAMP_SAMPLES = 4, ///< A software receiver's count of samples, which wraps as a week does.
    FG_STAMP_PLACED = 5   ///< Already time since the recording began.
} fg_stamp_t;

enum {
    FG_REPORT_FIX_TYPE = 0x0001,
    FG_REPORT_GEODETIC = 0x0002, ///< `position` is latitude and longitude.
    FG_REPORT_ECEF = 0x0004,     ///< `position` and `velocity_mm_s` are ECEF.
    FG_REPORT_VELOCITY = 0x0008,
    FG_REPORT_ACCURACY = 0x0010,
    FG_REPORT_SATELLITES = 0x0020,
    FG_REPORT_CLOCK = 0x0040, ///< Bias, drift and their accuracy.
    FG_REPORT_POWER = 0x0080,
    FG_REPORT_AGC = 0x0100, ///< `agc` and `noise`.
    FG_REPORT_JAMMING = 0x0200,
    FG_REPORT_SPOOFING = 0x0400,
    FG_REPORT_CLOCK_RESET = 0x0800, ///< The receiver says that it moved its clock or restarted.
    FG_REPORT_TIME_BREAK = 0x1000,  ///< Time is not continuous with the reports before.
    FG_REPORT_TIME_STEP = 0x2000    ///< `time_step_s`.
};

/// One message's worth of observations. An epoch may be spread over any number of reports.
typedef struct {
    int64_t t_us;             ///< On the clock that `stamp` names.
    int32_t position[3];      ///< Latitude and longitude in 1e-7 degrees, or ECEF in cm.
    int32_t velocity_mm_s[3]; ///< North and east, or ECEF.
    uint32_t accuracy_mm;     ///< The receiver's own estimate.
    int32_t clock_bias_ns;
    int32_t clock_drift_ns_s;
    uint32_t clock_accuracy_ns;
    uint32_t first_signal; ///< Index into the array of signals that comes with the reports.
    uint16_t signal_count;
    uint16_t present;       ///< FG_REPORT_* bits.
    int16_t power_db_q8;    ///< Power in the primary band, against any fixed reference.
    int16_t time_step_s;    ///< A step of receiver time that no logging gap explains.
    uint16_t agc;           ///< Front-end gain in the receiver's own counts; falls as power rises.
    uint16_t noise;         ///< Noise level in the receiver's own counts.
    uint8_t stamp;          ///< fg_stamp_t.
    uint8_t fix_type;       ///< fg_fix_type_t.
    uint8_t satellites;     ///< Used in the fix.
    uint8_t jamming;        ///< fg_flag_t.
    uint8_t spoofing;       ///< fg_flag_t.
    uint8_t listed_systems; ///< Bit per system whose primary signals have now all been listed.
} fg_report_t;

#endif
