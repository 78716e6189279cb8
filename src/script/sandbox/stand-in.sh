#!/bin/sh
# Stands for a program in a trial. It runs the real one to fetch or to look, and otherwise only
# reports success. commands.rs lists the names by which it is called.

name=${0##*/}
words=" $* "

has() {
    for word; do
        case $words in *" $word "* | *" $word="*) return 0 ;; esac
    done
    return 1
}

# Whether a copy ends on this machine: its last path is local, and so is all after its source.
copies_here() {
    remote=
    for word; do
        case $word in
        --remove-source-files | mv | move | moveto) return 1 ;;
        -* | /* | .*) ;;
        *:*)
            [ -z "$remote" ] || return 1
            remote=last
            continue
            ;;
        esac
        case $remote$word in last-*) break ;; last*) remote=source ;; esac
    done
    [ "$remote" != last ]
}

is_harmless() {
    case $name in
    curl | wget)
        case $words in */bot*/send* | *hc-ping.com* | *maker.ifttt.com*) return 1 ;; esac
        for word; do
            case $name$word in
            *--data* | *--form* | *--json | *--upload-file* | *--post-* | *--body-* | *--mail-*) return 1 ;;
            curl--* | curl-[oHAue]?*) ;;
            curl-[dFT]* | curl-[sSfLkvi]*[dFT]) return 1 ;;
            esac
            case $word in POST | PUT | PATCH | DELETE | -*XP* | -*XD* | --*=P[OUA]* | --*=DELETE) return 1 ;; esac
        done
        ;;
    git) ! has push send-email ;;
    scp | rsync) copies_here "$@" ;;
    aws | gsutil | gcloud | az | azcopy | s3cmd | s5cmd | rclone)
        if has cp sync rsync copy copyto; then
            copies_here "$@"
        else
            has ls list cat get stat du describe download download-batch get-object version --version
        fi
        ;;
    hf | huggingface-cli | kaggle | gh) has download clone whoami list view env version --version ;;
    dvc) ! has push gc ;;
    kubectl) has get describe version ;;
    scontrol) has show ;;
    *) return 1 ;;
    esac
}

is_allowed() {
    case ,$AUTOTUNE_ALLOW, in *[,\ ]"$name"[,\ ]*) return 0 ;; esac
    return 1
}

if is_allowed || is_harmless "$@"; then
    # The guard looks for this in a process that connects.
    export AUTOTUNE_MAY_CONNECT=1
    # Git looks at every file of a project to say which commit it is on.
    [ "$name" != git ] || export AUTOTUNE_READS=
    rest=$PATH:
    PATH=
    while [ -n "$rest" ]; do
        [ "${rest%%:*}/$name" -ef "$0" ] || [ "${rest%%:*}" = "$AUTOTUNE_STAND_INS" ] ||
            PATH=${PATH:+$PATH:}${rest%%:*}
        rest=${rest#*:}
    done
    exec "$name" "$@"
fi

# Arguments may hold secrets, so they stay out of the log.
echo "autotune held back \`$name\` in this trial; AUTOTUNE_ALLOW in [env] lets it run" >&2
case $name in
sbatch) if has --parsable; then echo 0; else echo "Submitted batch job 0"; fi ;;
qsub) echo 0 ;;
# Their caller would fail if nothing read its message.
mail | mailx | sendmail | mutt | msmtp | ssmtp) cat >/dev/null ;;
esac
