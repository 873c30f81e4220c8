// Layouts and keys are those of u-blox's interface descriptions.
#include "fg_setup.h"

#include <string.h>

#include "fg_math.h"

// u-blox promises an answer in a second, and it queues behind an epoch's messages.
#define ANSWER_MS 1500U
#define WINDOW_MS 2000U
// A receiver that has lost power has forgotten, and does not say so.
#define REST_MS 20000U
// ArduPilot minds gaps of 245 ms between fixes, so no burst may take longer than this to send.
#define BURST_MS 200U
// The rest is for traffic that grows with the sky. Between the two, nothing is changed.
#define ADD_PERCENT 80U
#define KEEP_PERCENT 90U

#define MOST_WINDOW_BYTES 1000000 // Five times what the fastest line carries.

#define KEY_RATE_MEAS 0x30210001U
#define KEY_RATE_NAV 0x30210002U
#define KEY_UART1_BAUD 0x40520001U
#define KEY_NEXT_UART 0x10000U
#define LAYER_RAM 1U
#define SAVE_MESSAGE_RATES 2U
#define PORT_BYTES 20U

/// The steps of one round.
enum { MEASUREMENT_KEY, CYCLES_KEY, OLD_RATE, PORT, COMMS, GET, SET, SAVE, REST };

void fg_setup_restart(fg_setup_t *self, uint32_t now_ms) {
    self->step = MEASUREMENT_KEY;
    self->asked = self->relay->query = 0U;
    self->awaited = 0U;
    self->has_traffic = false;
    self->window_ms = now_ms;
}

static void rest(fg_setup_t *self) {
    self->step = REST;
    self->rested_ms = self->asked_ms;
}

static void see_rate(fg_setup_t *self, size_t index, uint32_t rate) {
    if (index < FG_MESSAGE_COUNT) {
        self->relay->ours[index] = rate != 0U ? 0U : self->relay->ours[index];
        self->changed = true;
        if (index == self->index && (self->step == GET || self->step == SET)) {
            self->overtaken = self->asked != 0U;
            self->step = GET;
        }
    }
}

static size_t index_of_key(const fg_setup_t *self, uint32_t key) {
    size_t index = 0U;
    while (index < FG_MESSAGE_COUNT && fg_messages[index].first_key + self->relay->port != key) {
        index++;
    }
    return index;
}

static uint32_t see_values(fg_setup_t *self, const uint8_t *payload, size_t size) {
    static const uint8_t value_sizes[8] = {0U, 1U, 1U, 2U, 4U, 8U, 0U, 0U};
    uint32_t baud = 0U;
    for (size_t at = 4U; at + 4U < size && (payload[1] & LAYER_RAM) != 0U;) {
        const uint32_t key = fg_get(payload + at, 4U);
        const size_t value_size = value_sizes[key >> 28U & 7U];
        const uint8_t *value = payload + at + 4U;
        at += 4U + value_size;
        if (at > size) {
            break;
        }
        if (key == KEY_UART1_BAUD + (self->relay->port - 1U) * KEY_NEXT_UART) {
            baud = fg_get(value, 4U);
        }
        self->changed = self->changed || key == KEY_RATE_MEAS || key == KEY_RATE_NAV;
        see_rate(self, index_of_key(self, key), value[0]);
    }
    return baud;
}

/// An autopilot that is told that a message is on will expect it.
static void see_keys_polled(fg_setup_t *self, const uint8_t *payload, size_t size) {
    for (size_t at = 4U; at + 4U <= size && payload[1] == 0U; at += 4U) {
        const size_t index = index_of_key(self, fg_get(payload + at, 4U));
        if (index < FG_MESSAGE_COUNT) {
            self->relay->ours[index] = 0U;
        }
    }
}

static uint32_t see_ports(const fg_setup_t *self, const uint8_t *payload, size_t size) {
    for (size_t at = 0U; at + PORT_BYTES <= size; at += PORT_BYTES) {
        if (payload[at] == self->relay->port) {
            return fg_get(payload + at + 8U, 4U);
        }
    }
    return 0U;
}

/// $PUBX,41,port,in,out,baud,autobauding
static uint32_t see_sentence(const fg_setup_t *self, const uint8_t *text, size_t size) {
    static const char start[] = "$PUBX,41,";
    uint32_t numbers[4] = {0U};
    size_t field = 0U;
    for (size_t at = 0U; at < size && field < 4U; at++) {
        if (at < sizeof start - 1U) {
            if (text[at] != (uint8_t)start[at]) {
                return 0U;
            }
        } else if (text[at] == ',') {
            field++;
        } else {
            numbers[field] = numbers[field] * 10U + text[at] - '0';
        }
    }
    return numbers[0] == self->relay->port ? numbers[3] : 0U;
}

static void see_save(fg_setup_t *self, const uint8_t *payload, size_t size) {
    self->changed = true;
    if (size >= 12U && fg_get(payload + 4, 4U) != 0U) {
        self->devices = size > 12U ? payload[12] : 0U;
        for (size_t index = 0U; index < FG_MESSAGE_COUNT; index++) {
            self->saved = self->saved || self->relay->ours[index] != 0U;
        }
    }
}

/// Whether the answer to a request of this kind could be taken for one to the guard's.
static bool shared(uint32_t kind) {
    return kind == FG_CFG_PRT || kind == FG_CFG_MSG || kind == FG_CFG_RATE || kind == FG_CFG_CFG ||
           kind == FG_CFG_VALSET || kind == FG_CFG_VALGET || kind == FG_MON_COMMS;
}

uint32_t fg_setup_see_command(fg_setup_t *self, const fg_frame_t *frame, uint32_t now_ms) {
    if (frame->kind != FG_FRAME_UBX) {
        return frame->kind == FG_FRAME_NMEA ? see_sentence(self, frame->bytes, frame->size) : 0U;
    }
    const uint16_t kind = fg_kind(frame->bytes + 2);
    const uint8_t *payload = frame->bytes + FG_UBX_HEADER_BYTES;
    const size_t size = frame->size - FG_UBX_OVERHEAD_BYTES;
    if (shared(kind)) {
        self->awaited_ms = self->awaited == 0U ? now_ms : self->awaited_ms;
        self->awaited = fg_older(self->awaited);
    }
    if (kind == self->asked && !self->responsive) {
        self->asked = self->relay->query = 0U; // The next answer is more likely the autopilot's.
    }
    if (kind == FG_CFG_VALSET) {
        return see_values(self, payload, size);
    }
    if (kind == FG_CFG_PRT) {
        return see_ports(self, payload, size);
    }
    if (kind == FG_CFG_MSG && (size == 3U || size == 8U)) {
        const size_t at = size == 3U ? 2U : 2U + self->relay->port;
        see_rate(self, fg_message_index(fg_kind(payload)), payload[at]);
    } else if (kind == FG_CFG_VALGET) {
        see_keys_polled(self, payload, size);
    } else if (kind == FG_CFG_CFG) {
        see_save(self, payload, size);
    } else if (kind == FG_CFG_RST || (kind == FG_CFG_RATE && size > 0U)) {
        self->changed = true;
    } else if (size == 0U && fg_message_index(kind) < FG_MESSAGE_COUNT) {
        self->relay->polled[fg_message_index(kind)] = true;
    }
    return 0U;
}

/// The key that the present step reads or writes.
static uint32_t key_in_hand(const fg_setup_t *self) {
    if (self->step == MEASUREMENT_KEY || self->step == CYCLES_KEY) {
        return self->step == CYCLES_KEY ? KEY_RATE_NAV : KEY_RATE_MEAS;
    }
    return fg_messages[self->index].first_key + self->relay->port;
}

/// Returns the request's kind. `payload` starts as zeros.
static uint16_t compose(const fg_setup_t *self, uint8_t *payload, size_t *size) {
    const bool setting = self->step == SET;
    *size = 0U;
    if (self->step >= OLD_RATE && self->step <= COMMS) {
        return self->step == OLD_RATE ? FG_CFG_RATE
               : self->step == PORT   ? FG_CFG_PRT
                                      : FG_MON_COMMS;
    }
    if (self->step == SAVE) {
        payload[4] = SAVE_MESSAGE_RATES;
        payload[12] = self->devices;
        *size = self->devices != 0U ? 13U : 12U;
        return FG_CFG_CFG;
    }
    if (self->step >= GET && !self->has_keys) {
        payload[0] = (uint8_t)(fg_messages[self->index].kind >> 8U);
        payload[1] = (uint8_t)fg_messages[self->index].kind;
        payload[2] = self->rate; // For the port that it comes by.
        *size = setting ? 3U : 2U;
        return FG_CFG_MSG;
    }
    payload[1] = setting ? LAYER_RAM : 0U;
    fg_set(payload + 4, 4U, key_in_hand(self));
    payload[8] = self->rate;
    *size = setting ? 9U : 8U;
    return setting ? FG_CFG_VALSET : FG_CFG_VALGET;
}

size_t fg_setup_request(const fg_setup_t *self, uint8_t frame[FG_MAX_REQUEST_BYTES]) {
    size_t size;
    if (self->step == REST || self->asked != 0U || self->awaited > 0U ||
        (self->step == GET && !self->has_traffic)) {
        return 0U;
    }
    memset(frame, 0, FG_MAX_REQUEST_BYTES);
    const uint16_t kind = compose(self, frame + FG_UBX_HEADER_BYTES, &size);
    return fg_seal(frame, kind, size);
}

void fg_setup_sent(fg_setup_t *self, const uint8_t *frame, uint32_t now_ms) {
    self->asked = self->relay->query = fg_kind(frame + 2);
    self->asked_ms = now_ms;
    self->answered = self->overtaken = false;
    // A message that is turned off stays hidden until the next round has seen it off.
    if (self->step == SET && self->rate != 0U) {
        self->relay->ours[self->index] = self->rate;
    }
}

/// Whether the message in hand can join the guard's others in one burst, beside the autopilot's.
static bool has_room(fg_setup_t *self, uint32_t baud, uint32_t percent) {
    const fg_message_t *message = &fg_messages[self->index];
    const int32_t size_bytes = fg_max(self->has_keys ? message->size_bytes : message->m8_size_bytes,
                                      self->sizes_bytes[self->index]);
    const int32_t burst_ms = fg_max(fg_limit64(self->epoch_ms, 1000), BURST_MS);
    const int32_t free_bytes_s = (int32_t)(baud * percent / 1000U) - (int32_t)self->traffic_bytes_s;
    const int32_t total_bytes = (int32_t)self->planned_bytes + size_bytes;
    if (self->relay->too_long[self->index] == FG_TOO_LONG ||
        total_bytes > free_bytes_s * burst_ms / 1000) {
        return false;
    }
    self->planned_bytes = (uint32_t)total_bytes;
    return true;
}

static void next_message(fg_setup_t *self, bool supported) {
    self->step = GET;
    self->index++;
    if (self->index < FG_MESSAGE_COUNT && supported && fg_messages[self->index].stand_in) {
        self->index++;
    }
    if (self->index >= FG_MESSAGE_COUNT) {
        self->index = 0U;
        rest(self);
        self->step = self->unsaving ? SAVE : REST;
    }
}

/// A rate is the number of epochs from one message to the next; zero is off.
static void choose_rate(fg_setup_t *self, uint32_t rate, uint32_t baud) {
    volatile uint8_t *ours = &self->relay->ours[self->index];
    *ours = *ours == rate ? *ours : 0U;
    self->rate = (uint8_t)rate;
    if (rate == *ours) {
        const bool wanted =
            !self->unsaving && has_room(self, baud, rate != 0U ? KEEP_PERCENT : ADD_PERCENT);
        self->rate = wanted ? (uint8_t)fg_max(fg_limit64(1000U / self->epoch_ms, 255), 1) : 0U;
    }
    if (self->rate == rate) {
        next_message(self, true);
    } else {
        self->step = SET;
    }
}

static void begin_messages(fg_setup_t *self) {
    self->step = GET;
    self->index = 0U;
    self->planned_bytes = 0U;
    self->unsaving = self->saved;
}

/// Moves on from a request that has been answered, refused or ignored.
static void conclude(fg_setup_t *self, uint32_t baud) {
    const bool told = self->answered && self->answer != 0U;
    self->asked = self->relay->query = 0U;
    if (self->overtaken) {
        return;
    }
    switch (self->step) {
    case MEASUREMENT_KEY:
        self->has_keys = told;
        self->epoch_ms = self->answer;
        self->step = told ? CYCLES_KEY : OLD_RATE;
        break;
    case CYCLES_KEY:
    case OLD_RATE:
        self->epoch_ms = self->answer * (self->has_keys ? self->epoch_ms : 1U);
        self->step = PORT;
        if (!told) {
            rest(self);
        }
        break;
    case PORT: // Newer firmware has dropped CFG-PRT. An M10 may not say, but has only UART1.
    case COMMS:
        if (told && self->answer <= 2U) {
            self->relay->port = (uint8_t)self->answer;
        }
        if (told || self->step == COMMS) {
            begin_messages(self);
        } else {
            self->step = COMMS;
        }
        break;
    case GET:
        if (self->answered) {
            choose_rate(self, self->answer, baud);
        } else {
            next_message(self, false);
        }
        break;
    case SET:
        next_message(self, true);
        break;
    default:
        self->saved = false;
        self->changed = true;
        rest(self);
    }
}

/// Takes the value that the present step asks for, if the payload holds it.
static void read_answer(fg_setup_t *self, const uint8_t *payload, size_t size) {
    if (self->asked == FG_CFG_VALGET && size > 8U && size <= 10U &&
        fg_get(payload + 4, 4U) == key_in_hand(self)) {
        self->answer = fg_get(payload + 8, size - 8U);
    } else if (self->asked == FG_CFG_MSG && size == 8U &&
               fg_kind(payload) == fg_messages[self->index].kind) {
        self->answer = payload[2U + self->relay->port];
    } else if (self->asked == FG_CFG_RATE && size >= 4U) {
        self->answer = fg_get(payload, 2U) * fg_get(payload + 2, 2U);
    } else if (self->asked == FG_CFG_PRT && size == PORT_BYTES) {
        self->answer = payload[0];
        self->reported_baud = fg_get(payload + 8, 4U);
    } else if (self->asked == FG_MON_COMMS && size > 2U) {
        self->answer = (uint32_t)fg_max((payload[2] >> 2U & 7) - 1, 0);
    } else {
        return;
    }
    self->answered = true;
}

void fg_setup_see_answer(fg_setup_t *self, const fg_frame_t *frame, uint32_t baud) {
    const uint16_t kind = fg_kind(frame->bytes + 2);
    const uint8_t *payload = frame->bytes + FG_UBX_HEADER_BYTES;
    const size_t size = frame->size - FG_UBX_OVERHEAD_BYTES;
    const size_t index = fg_message_index(kind);
    const bool acknowledges = (kind == FG_ACK_ACK || kind == FG_ACK_NAK) && size == 2U;
    const uint16_t subject = acknowledges ? fg_kind(payload) : kind;
    if (index < FG_MESSAGE_COUNT && frame->size > self->sizes_bytes[index]) {
        self->sizes_bytes[index] = (uint16_t)frame->size;
    }
    const bool last = acknowledges || kind == FG_MON_COMMS;
    if (self->asked != 0U && subject == self->asked) {
        self->responsive = true;
        if (!acknowledges) {
            read_answer(self, payload, size);
        }
        if (last) {
            conclude(self, baud);
        }
    } else if (last && shared(subject) && self->awaited > 0U) {
        self->awaited--;
    }
}

static void count_traffic(fg_setup_t *self, uint32_t baud, uint32_t received_bytes,
                          uint32_t now_ms) {
    const uint32_t hidden_bytes = self->relay->hidden_bytes;
    const uint32_t elapsed_ms = now_ms - self->window_ms;
    if (elapsed_ms >= WINDOW_MS) {
        const int32_t all = fg_limit64(received_bytes - self->window_bytes, MOST_WINDOW_BYTES);
        const int32_t hidden = fg_limit64(hidden_bytes - self->window_hidden_bytes, all);
        self->traffic_bytes_s = (uint32_t)(all - hidden) * 1000U / elapsed_ms;
        self->has_traffic = true;
        self->changed = self->changed || (hidden > 0 && (uint32_t)all * 1000U / elapsed_ms >
                                                            baud * KEEP_PERCENT / 1000U);
        for (size_t i = 0U; i < FG_MESSAGE_COUNT; i++) {
            const bool leaks =
                self->relay->ours[i] != 0U && self->relay->too_long[i] == FG_TOO_LONG;
            self->changed = self->changed || leaks;
        }
        self->window_ms = now_ms;
    }
    if (self->window_ms == now_ms) {
        self->window_bytes = received_bytes;
        self->window_hidden_bytes = hidden_bytes;
    }
}

void fg_setup_tick(fg_setup_t *self, uint32_t baud, uint32_t received_bytes, uint32_t now_ms) {
    count_traffic(self, baud, received_bytes, now_ms);
    if (now_ms - self->awaited_ms >= ANSWER_MS) {
        self->awaited = 0U;
    }
    if (self->asked != 0U && now_ms - self->asked_ms >= ANSWER_MS) {
        conclude(self, baud);
    }
    if (self->step == REST && now_ms - self->rested_ms >= (self->changed ? WINDOW_MS : REST_MS)) {
        self->step = MEASUREMENT_KEY;
        self->changed = false;
    }
}
