"""Train agents with little or no task reward, from a YAML spec, on Ray RLlib."""

from rl_service import privacy

privacy.switch_off_telemetry()
