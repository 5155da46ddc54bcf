/* Completion for bash: the tables as variables, and one function that reads them. */
#include "manual.h"

static const char function[] =
    "    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}\n"
    "    local command=${COMP_WORDS[1]} offer=() name\n"
    "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
    "    [[ $word == = ]] && word=\n"
    "    [[ -n ${options[x$command]-} ]] || command+=\" ${COMP_WORDS[2]-}\"\n"
    "    if ((COMP_CWORD == 1)); then\n"
    "        offer=(\"${commands[@]%% *}\" --help --version)\n"
    "    elif [[ -z ${options[x$command]-} || ($command == *' '* && $COMP_CWORD == 2) ]]; then\n"
    "        for name in \"${commands[@]}\"; do\n"
    "            [[ $name == \"${COMP_WORDS[1]} \"* ]] && offer+=(\"${name#* }\")\n"
    "        done\n"
    "    elif [[ $previous == --set ]]; then\n"
    "        offer=(\"${settings[@]/%/=}\")\n"
    "        compopt -o nospace 2>/dev/null\n"
    "    elif [[ $word == -* ]]; then\n"
    "        read -ra offer <<<\"${options[x$command]}\"\n"
    "    fi\n"
    "    mapfile -t COMPREPLY < <(compgen -W \"${offer[*]}\" -- \"$word\")\n"
    "}\n\n"
    "complete -o default -F _pmwal pmwal\n";

void write_completion(const struct page *page)
{
    FILE *out = page->out;
    fputs("# shellcheck shell=bash\n\n_pmwal() {\n    local commands=(\n", out);
    for (const struct command *const *row = command_table; *row; row++)
        fprintf(out, "        '%s'\n", (*row)->name);
    /* The x keeps a key from being empty, which bash refuses. */
    fputs("    )\n    local -A options=(\n", out);
    for (const struct command *const *row = command_table; *row; row++) {
        const struct command_option *options[COMMAND_OPTIONS_MAX];
        size_t count = command_options(*row, options);
        fprintf(out, "        ['x%s']='", (*row)->name);
        for (size_t i = 0; i < count; i++)
            fprintf(out, "%s--%s", i ? " " : "", options[i]->name);
        fputs("'\n", out);
    }
    fputs("    )\n    local settings=(\n", out);
    for (const struct setting *row = setting_table; row->name; row++)
        fprintf(out, "        %s\n", row->name);
    fprintf(out, "    )\n%s", function);
}
