#!lua flags=allow-oom
-- Notes what a sidecar found before a beat. Unlike HSET, it works on a full Redis.
--
-- KEYS  1 the source's capture hash, 2 its log of beats
-- ARGV  1 the report, 2 the beat or '', 3 the record or '' if it has not changed
-- Returns 1, or 0 if Redis has no record.

local KEPT_BEATS, KEPT_MS = 100, 24 * 3600 * 1000

redis.call('HSET', KEYS[1], 'report', ARGV[1])
if ARGV[2] ~= '' then
  local place = ((tonumber(redis.call('HGET', KEYS[2], 'last')) or 0) + 1) % KEPT_BEATS
  redis.call('HSET', KEYS[2], 'last', place, place, ARGV[2])
  redis.call('PEXPIRE', KEYS[2], KEPT_MS)
end
if ARGV[3] ~= '' then
  redis.call('HSET', KEYS[1], 'record', ARGV[3])
end
return redis.call('HGET', KEYS[1], 'record') and 1 or 0
