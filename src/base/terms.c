#include "base/terms.h"

static const char *const *_Atomic current_words;

void sb_terms_use(const char *const words[static SB_TERMS])
{
    current_words = words;
}

const char *sb_term_or(enum sb_term term, const char *fallback)
{
    const char *const *words = current_words;
    return words && words[term] ? words[term] : fallback;
}
