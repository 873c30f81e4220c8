"""WGS 84 coordinates. Plain Python and compiled code can both call these."""

import math

from numba.extending import register_jitable

Vector = tuple[float, float, float]

SEMI_MAJOR_M = 6_378_137.0
FLATTENING = 1 / 298.257223563
ECCENTRICITY_2 = FLATTENING * (2 - FLATTENING)
EARTH_RATE_RAD_S = 7.2921151467e-5


def to_ecef(latitude_rad: float, longitude_rad: float, height_m: float) -> Vector:
    sine = math.sin(latitude_rad)
    normal_m = SEMI_MAJOR_M / math.sqrt(1 - ECCENTRICITY_2 * sine**2)
    radius_m = (normal_m + height_m) * math.cos(latitude_rad)
    return (
        radius_m * math.cos(longitude_rad),
        radius_m * math.sin(longitude_rad),
        (normal_m * (1 - ECCENTRICITY_2) + height_m) * sine,
    )


@register_jitable
def to_geodetic(x_m: float, y_m: float, z_m: float) -> Vector:
    """Latitude and longitude in radians, and height over the ellipsoid (Bowring's formula)."""
    minor_m = SEMI_MAJOR_M * (1 - FLATTENING)
    radius_m = math.hypot(x_m, y_m)
    reduced = math.atan2(z_m * SEMI_MAJOR_M, radius_m * minor_m)
    sine, cosine = math.sin(reduced), math.cos(reduced)
    latitude_rad = math.atan2(
        z_m + ECCENTRICITY_2 / (1 - ECCENTRICITY_2) * minor_m * sine * sine * sine,
        radius_m - ECCENTRICITY_2 * SEMI_MAJOR_M * cosine * cosine * cosine,
    )
    sine = math.sin(latitude_rad)
    surface_m = SEMI_MAJOR_M * math.sqrt(1 - ECCENTRICITY_2 * sine * sine)
    height_m = radius_m * math.cos(latitude_rad) + z_m * sine - surface_m
    return latitude_rad, math.atan2(y_m, x_m), height_m


@register_jitable
def enu_axes(latitude_rad: float, longitude_rad: float) -> tuple[Vector, Vector, Vector]:
    """East, north and up in ECEF: as a matrix, it turns an ECEF vector into a local one."""
    sin_lat, cos_lat = math.sin(latitude_rad), math.cos(latitude_rad)
    sin_lon, cos_lon = math.sin(longitude_rad), math.cos(longitude_rad)
    return (
        (-sin_lon, cos_lon, 0.0),
        (-sin_lat * cos_lon, -sin_lat * sin_lon, cos_lat),
        (cos_lat * cos_lon, cos_lat * sin_lon, sin_lat),
    )


@register_jitable
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@register_jitable
def look_angles(axes: tuple[Vector, Vector, Vector], direction: Vector) -> tuple[float, float]:
    """The elevation and azimuth of an ECEF unit vector, in radians."""
    east, north = dot(axes[0], direction), dot(axes[1], direction)
    elevation_rad = math.atan2(dot(axes[2], direction), math.sqrt(east * east + north * north))
    return elevation_rad, math.atan2(east, north) % math.tau
