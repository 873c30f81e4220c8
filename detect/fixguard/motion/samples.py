"""What an autopilot measures. `t_s` is time since the stream began; None is absent."""

from typing import NamedTuple

ARDUPILOT, PX4 = 3, 12  # As MAVLink numbers autopilots.


class Fix(NamedTuple):
    t_s: float
    receiver: int  # 0 or 1.
    fix_type: int  # As MAVLink's GPS_FIX_TYPE: 3 and up are 3D.
    latitude_deg: float
    longitude_deg: float
    height_m: float
    north_m_s: float | None
    east_m_s: float | None
    satellites: int | None
    accuracy_m: float | None


class GnssTime(NamedTuple):
    t_s: float
    gnss_s: float


class Imu(NamedTuple):
    """Specific force and rotation rate in the body frame: forward, right, down."""

    t_s: float
    x_m_s2: float
    y_m_s2: float
    z_m_s2: float
    x_rad_s: float
    y_rad_s: float
    z_rad_s: float


class Attitude(NamedTuple):
    t_s: float
    roll_rad: float
    pitch_rad: float
    yaw_rad: float


class Pressure(NamedTuple):
    t_s: float
    pressure_pa: float


class Flow(NamedTuple):
    """Optical flow about the body's axes, less the body's own rotation."""

    t_s: float
    x_rad_s: float
    y_rad_s: float
    distance_m: float
    quality: int  # Up to 255.


class Vision(NamedTuple):
    """Visual odometry, in a level frame of any heading."""

    t_s: float
    x_m: float
    y_m: float
    resets: int


class Airspeed(NamedTuple):
    """From a pitot tube, never from an estimate that uses GNSS."""

    t_s: float
    indicated_m_s: float


class Armed(NamedTuple):
    t_s: float
    armed: bool


class Mode(NamedTuple):
    """As a MAVLink heartbeat gives it; with no `kind`, the number is PX4's navigation state."""

    t_s: float
    autopilot: int
    kind: int | None
    number: int


class Text(NamedTuple):
    """What the vehicle told its operator. Like the mode, it is for reports and never evidence."""

    t_s: float
    text: str


class Reboot(NamedTuple):
    t_s: float


Sample = (
    Fix
    | GnssTime
    | Imu
    | Attitude
    | Pressure
    | Flow
    | Vision
    | Airspeed
    | Armed
    | Mode
    | Text
    | Reboot
)
