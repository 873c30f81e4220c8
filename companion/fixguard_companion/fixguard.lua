-- Keeps ArduPilot from arming while fixguard's alarm is latched or fixguard is silent, and warns
-- when its heartbeat stops. Copy it to APM/scripts and set SCR_ENABLE to 1.

local HEARTBEAT = 0
local COMPONENT = 191
local ONBOARD_CONTROLLER = 18
local MARK = 0x4647 -- "FG" in the top half of custom_mode: other programs use component 191 too.
local STATE_CRITICAL = 5
local WARNING, INFO = 4, 6
local TIMEOUT_MS = 5000
local PERIOD_MS = 100

local auth_id = assert(arming:get_aux_auth_id(), "fixguard: no arming authorisation is free")
local system = Parameter()
assert(system:init("SYSID_THISMAV") or system:init("MAV_SYSID"))
-- Releases differ in the order of these two: queue length and number of ids.
mavlink:init(20, 20)
mavlink:register_rx_msgid(HEARTBEAT)

local heard_ms = nil
local alarm = false
local was_alive = false

local function listen()
    for _ = 1, 20 do
        local message = mavlink:receive_chan()
        if not message then
            return
        end
        -- The bytes are a mavlink_message_t: ids at 8, payload at 13.
        local from_system, from_component = string.unpack("<BB", message, 8)
        local custom_mode, kind, _, _, state = string.unpack("<I4BBBB", message, 13)
        if from_system == system:get() and from_component == COMPONENT
            and kind == ONBOARD_CONTROLLER and (custom_mode >> 16) == MARK then
            heard_ms = millis()
            alarm = state == STATE_CRITICAL
        end
    end
end

local function update()
    listen()
    local alive = heard_ms ~= nil and millis() - heard_ms < TIMEOUT_MS
    if alive ~= was_alive then
        gcs:send_text(alive and INFO or WARNING,
            alive and "fixguard: heartbeat heard" or "fixguard: heartbeat lost, GNSS unwatched")
        was_alive = alive
    end
    if not alive then
        arming:set_aux_auth_failed(auth_id, "fixguard is not running")
    elseif alarm then
        arming:set_aux_auth_failed(auth_id, "fixguard: GNSS spoofed")
    else
        arming:set_aux_auth_passed(auth_id)
    end
    return update, PERIOD_MS
end

return update()
