// The verdict on an experiment, against the latest one that was kept in its series.
#include "tilecc/log/log.h"

#include <math.h>
#include <string.h>

static const double THRESHOLD = 0.02;

static bool same_string(const cJSON *a, const cJSON *b, const char *key) {
    return strcmp(string_in(a, key), string_in(b, key)) == 0;
}

static bool same_subject(const cJSON *a, const cJSON *b) {
    return same_string(a, b, "name") && same_string(a, b, "target") && same_string(a, b, "device");
}

bool same_series(const cJSON *a, const cJSON *b) {
    return same_subject(a, b) && same_string(a, b, "contract");
}

double typical_microseconds(const cJSON *experiment) {
    const cJSON *cases = array_in(experiment, "cases"), *each;
    double sum = 0;
    cJSON_ArrayForEach(each, cases) sum += log(fmax(number_in(each, "median_us"), 1e-6));
    return cJSON_GetArraySize(cases) ? exp(sum / cJSON_GetArraySize(cases)) : 0;
}

static const char *verdict_between(Context *context, const cJSON *best, const cJSON *experiment,
                                   const char **reason) {
    const char *slower = NULL, *doubtful = NULL, *faster = NULL;
    const cJSON *before = cJSON_GetArrayItem(array_in(best, "cases"), 0), *now;
    cJSON_ArrayForEach(now, array_in(experiment, "cases")) {
        double old = number_in(before, "median_us"), gain = old - number_in(now, "median_us");
        double noise = (number_in(before, "spread_us") + number_in(now, "spread_us")) / 2;
        const char *change = context_format(context, "%s takes %.1f%% %s time", string_in(now, "title"),
                                            100 * fabs(gain) / old, gain < 0 ? "more" : "less");
        if (gain < -THRESHOLD * old) *(-gain > noise ? &slower : &doubtful) = change;
        if (gain > THRESHOLD * old && gain > noise) faster = change;
        before = before ? before->next : NULL;
    }
    *reason = slower     ? slower
              : doubtful ? context_format(context, "%s, which is within its noise", doubtful)
              : faster   ? faster
                         : "no case changed by more than 2% and its noise";
    return slower ? "revert" : faster && !doubtful ? "keep" : "inconclusive";
}

void decide_verdict(Context *context, const cJSON *earlier, cJSON *experiment) {
    const cJSON *best = NULL, *latest = NULL, *each;
    cJSON_ArrayForEach(each, earlier) {
        if (strcmp(string_in(each, "verdict"), "keep") != 0 || !same_subject(each, experiment)) continue;
        latest = each;
        if (same_series(each, experiment)) best = each;
    }
    // A source that does not compile has no contract of its own.
    if (!*string_in(experiment, "contract") && latest) {
        best = latest;
        cJSON_ReplaceItemInObject(experiment, "contract", cJSON_CreateString(string_in(latest, "contract")));
    }
    const char *check = string_in(experiment, "check"), *verdict = "keep";
    const char *reason =
        latest ? "a new baseline: the formula, a tolerance or the cases have changed" : "the baseline";
    if (strcmp(check, "failed") == 0) {
        verdict = "revert";
        reason = "it failed to compile, or to pass its checks";
    } else if (strcmp(check, "passed") != 0) {
        verdict = "inconclusive";
        reason = "nothing checked its results: add a @check";
    } else if (best) {
        verdict = verdict_between(context, best, experiment, &reason);
    }
    cJSON_AddItemToObject(experiment, "parent",
                          best ? cJSON_CreateNumber(number_in(best, "id")) : cJSON_CreateNull());
    cJSON_AddStringToObject(experiment, "verdict", verdict);
    cJSON_AddStringToObject(experiment, "reason", reason);
}
