/* Whether a loop's statements of middle size are shared among threads. That halves their time when
 * the cores are free and close together, and otherwise can double it. So a loop tries both ways now
 * and then, and keeps the quicker. The results are the same. */
#include "looping.h"

#define SPELL_SECONDS 1e-4
#define SPELL_SWEEPS 6
#define TRIAL_SPELLS 2 /* In the first, the data is still in the other way's caches. */

/* The time between two trials doubles whenever one confirms the choice. */
#define FEWEST_SPELLS 5
#define MOST_DOUBLINGS 4

void note_sweep(Sharing *sharing, double seconds, Word work)
{
    sharing->seconds += seconds;
    sharing->work += (double)work;
    if (++sharing->sweeps < SPELL_SWEEPS || sharing->seconds < SPELL_SECONDS)
        return;
    double *paces = sharing->paces, *pace = &paces[sharing->is_alone];
    double latest = sharing->seconds / sharing->work;
    sharing->seconds = sharing->work = sharing->sweeps = 0;
    if (++sharing->spells <= TRIAL_SPELLS) {
        *pace = latest;
        if (sharing->spells < TRIAL_SPELLS)
            return;
        if (*pace < paces[!sharing->is_alone]) {
            sharing->doublings = 0;
            return;
        }
        /* The other way is quicker, or has yet to be tried. */
        sharing->is_alone = !sharing->is_alone;
        sharing->spells = paces[sharing->is_alone] ? TRIAL_SPELLS : 0;
        sharing->doublings = Py_MIN(sharing->doublings + 1, MOST_DOUBLINGS);
        return;
    }
    *pace += (latest - *pace) / 4;
    if (sharing->spells > FEWEST_SPELLS << sharing->doublings) {
        sharing->is_alone = !sharing->is_alone;
        sharing->spells = 0;
    }
}
